use super::prelude::*;

/// Priorities are accepted and reported, but have no effect.
pub const GREATEST_PRIORITY: i32 = -5;

calls!(
    fn cuCtxCreate_v2(call: &mut Call, context: Out<CUcontext>, flags: u32, device: CUdevice) {
        context.set(create(call, flags, device)?)
    }

    fn cuCtxCreate_v3(
        call: &mut Call,
        context: Out<CUcontext>,
        _affinities: usize,
        count: i32,
        flags: u32,
        device: CUdevice,
    ) {
        if count != 0 {
            return Err(not_simulated("execution affinity"));
        }
        context.set(create(call, flags, device)?)
    }

    fn cuCtxCreate_v4(
        call: &mut Call,
        context: Out<CUcontext>,
        options: Optional<In<CUctxCreateParams>>,
        flags: u32,
        device: CUdevice,
    ) {
        let options = options.given().map(In::get).transpose()?;
        if options.is_some_and(|asked| asked.numExecAffinityParams != 0 || asked.cigParams != 0) {
            return Err(not_simulated("a context with execution affinity or graphics"));
        }
        context.set(create(call, flags, device)?)
    }

    #[also(cuCtxDestroy_v2)]
    fn cuCtxDestroy(call: &mut Call, context: CUcontext) {
        valid(context != CUcontext::NULL)?;
        let created = call.contexts.contains_key(&context) && !call.is_primary(context);
        ensure(created, CUDA_ERROR_INVALID_CONTEXT)?;
        call.destroy_context(context);
        call.context_stack().pop_if(|current| *current == context);
        Ok(())
    }

    #[also(cuCtxPushCurrent_v2)]
    fn cuCtxPushCurrent(call: &mut Call, context: CUcontext) {
        valid(context != CUcontext::NULL)?;
        ensure_known(call, context)?;
        call.context_stack().push(context);
        Ok(())
    }

    #[also(cuCtxPopCurrent_v2)]
    fn cuCtxPopCurrent(call: &mut Call, context: Optional<Out<CUcontext>>) {
        context.set(call.context_stack().pop().ok_or(CUDA_ERROR_INVALID_CONTEXT)?)
    }

    fn cuCtxSetCurrent(call: &mut Call, context: CUcontext) {
        let next = Some(context).filter(|context| *context != CUcontext::NULL);
        next.map_or(Ok(()), |context| ensure_known(call, context))?;
        call.context_stack().pop();
        call.context_stack().extend(next);
        Ok(())
    }

    fn cuCtxGetCurrent(call: &mut Call, context: Out<CUcontext>) {
        context.set(call.bound().unwrap_or(CUcontext::NULL))
    }

    fn cuCtxGetDevice(call: &mut Call, device: Out<CUdevice>) {
        device.set(inspect(call, CUcontext::NULL)?.1.device)
    }

    fn cuCtxGetDevice_v2(call: &mut Call, device: Out<CUdevice>, context: CUcontext) {
        device.set(inspect(call, context)?.1.device)
    }

    fn cuCtxGetFlags(call: &mut Call, flags: Out<u32>) {
        flags.set(inspect(call, CUcontext::NULL)?.1.flags)
    }

    /// Unlike the handle, this changes when a primary context is reset.
    fn cuCtxGetId(call: &mut Call, context: CUcontext, id: Out<u64>) {
        id.set(inspect(call, context)?.1.legacy_stream.0 as u64)
    }

    fn cuCtxGetApiVersion(call: &mut Call, context: CUcontext, version: Out<u32>) {
        inspect(call, context)?;
        version.set(3020)
    }

    fn cuCtxSynchronize(call: &mut Call) {
        synchronize(call, CUcontext::NULL)
    }

    fn cuCtxSynchronize_v2(call: &mut Call, context: CUcontext) {
        synchronize(call, context)
    }

    fn cuCtxGetLimit(call: &mut Call, value: Out<usize>, limit: u32) {
        let context = call.current_context()?;
        match limit {
            CU_LIMIT_STACK_SIZE => value.set(context.stack),
            _ => value.set(*context.limits.get(&limit).ok_or(CUDA_ERROR_UNSUPPORTED_LIMIT)?),
        }
    }

    fn cuCtxSetLimit(call: &mut Call, limit: u32, value: usize) {
        let context = call.current()?;
        if limit == CU_LIMIT_STACK_SIZE {
            call.drain(context)?;
            return call.context(context)?.set_stack(value);
        }
        let context = call.context(context)?;
        *context.limits.get_mut(&limit).ok_or(CUDA_ERROR_UNSUPPORTED_LIMIT)? = value;
        if limit == CU_LIMIT_PRINTF_FIFO_SIZE {
            context.printed.set_capacity(value);
        }
        Ok(())
    }

    fn cuCtxGetStreamPriorityRange(
        call: &mut Call,
        least: Optional<Out<i32>>,
        greatest: Optional<Out<i32>>,
    ) {
        call.current()?;
        least.set(0).and(greatest.set(GREATEST_PRIORITY))
    }

    /// Only a preference, which a card without a cache has no use for.
    fn cuCtxSetCacheConfig(call: &mut Call, preference: u32) {
        call.current()?;
        valid(preference <= CU_FUNC_CACHE_PREFER_EQUAL)
    }

    fn cuCtxGetCacheConfig(call: &mut Call, preference: Out<u32>) {
        call.current()?;
        preference.set(CU_FUNC_CACHE_PREFER_NONE)
    }
);

fn create(call: &mut Call, flags: u32, device: CUdevice) -> Result<CUcontext> {
    let handle = CUcontext(new_handle());
    call.create_context(handle, device, flags)?;
    call.context_stack().push(handle);
    Ok(handle)
}

fn ensure_known(call: &Call, context: CUcontext) -> Result {
    ensure(
        call.contexts.contains_key(&context) || call.is_primary(context),
        CUDA_ERROR_INVALID_CONTEXT,
    )
}

/// Null means the current context. It may have faulted.
fn inspect(call: &mut Call, context: CUcontext) -> Result<(CUcontext, &crate::context::Context)> {
    let handle = if context == CUcontext::NULL { call.bound()? } else { context };
    Ok((handle, call.contexts.get(&handle).ok_or(CUDA_ERROR_CONTEXT_IS_DESTROYED)?))
}

fn synchronize(call: &mut Call, context: CUcontext) -> Result {
    let (context, _) = inspect(call, context)?;
    call.captures
        .spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, |capture| capture.context == context)?;
    let drained = call.drain(context);
    drained.and(call.synchronize(context, &[]))
}

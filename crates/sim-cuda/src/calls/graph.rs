use std::sync::Arc;

use super::prelude::*;
use crate::engine::Command;
use crate::graph::{Executable, Step};

calls!(
    fn cuGraphDestroy(call: &mut Call, graph: CUgraph) {
        call.graphs.remove(&graph).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        call.forget_graph_allocations();
        Ok(())
    }

    fn cuGraphGetNodes(
        call: &mut Call,
        graph: CUgraph,
        out: Optional<Out<CUgraphNode>>,
        count: Out<usize>,
    ) {
        out.set_list(&count, &call.graphs.get(&graph).ok_or(CUDA_ERROR_INVALID_VALUE)?.handles())
    }

    fn cuGraphNodeGetType(call: &mut Call, node: CUgraphNode, kind: Out<u32>) {
        kind.set(match call.node(node)? {
            Step::Run(Command::Kernel(_)) => CU_GRAPH_NODE_TYPE_KERNEL,
            Step::Run(Command::Copy(_)) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Step::Run(Command::Fill(_)) => CU_GRAPH_NODE_TYPE_MEMSET,
            Step::Run(Command::Host(_)) => CU_GRAPH_NODE_TYPE_HOST,
            Step::Run(Command::Nothing | Command::Fail(_) | Command::Transferring) => {
                CU_GRAPH_NODE_TYPE_EMPTY
            }
            Step::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Step::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Step::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
        })
    }

    #[also(cuGraphInstantiate_v2)]
    fn cuGraphInstantiate(call: &mut Call, executable: Out<CUgraphExec>, graph: CUgraph) {
        executable.set(instantiate(call, graph, 0)?)
    }

    fn cuGraphInstantiateWithFlags(
        call: &mut Call,
        executable: Out<CUgraphExec>,
        graph: CUgraph,
        flags: u64,
    ) {
        valid(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD == 0)?;
        executable.set(instantiate(call, graph, flags)?)
    }

    #[per_thread(cuGraphInstantiateWithParams_ptsz)]
    fn cuGraphInstantiateWithParams(
        call: &mut Call,
        executable: Out<CUgraphExec>,
        graph: CUgraph,
        options: Out<CUDA_GRAPH_INSTANTIATE_PARAMS>,
    ) {
        let asked = options.get()?;
        let report = |result_out| {
            options.set(CUDA_GRAPH_INSTANTIATE_PARAMS {
                hErrNode_out: CUgraphNode::NULL,
                result_out,
                ..asked
            })
        };
        report(CUDA_GRAPH_INSTANTIATE_ERROR)?;
        let handle = instantiate(call, graph, asked.flags)?;
        if asked.flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD != 0 {
            upload(call, handle, asked.hUploadStream)
                .inspect_err(|_| _ = call.executables.remove(&handle))?;
        }
        report(CUDA_GRAPH_INSTANTIATE_SUCCESS).and(executable.set(handle))
    }

    fn cuGraphExecDestroy(call: &mut Call, executable: CUgraphExec) {
        call.executables.remove(&executable).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        call.forget_graph_allocations();
        Ok(())
    }

    #[per_thread(cuGraphUpload_ptsz)]
    fn cuGraphUpload(call: &mut Call, executable: CUgraphExec, stream: CUstream) {
        upload(call, executable, stream)
    }

    #[per_thread(cuGraphLaunch_ptsz)]
    fn cuGraphLaunch(call: &mut Call, executable: CUgraphExec, stream: CUstream) {
        let stream = call.named_stream(stream)?;
        call.launch_graph(executable, stream)
    }

    /// Memory stays with the graph that last used it, so all that is reserved counts as used.
    fn cuDeviceGetGraphMemAttribute(
        call: &mut Call,
        device: CUdevice,
        attribute: u32,
        value: Out<u64>,
    ) {
        let memory = &call.gpu(device)?.graph_memory;
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT | CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => {
                value.set(memory.reserved())
            }
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH | CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => {
                value.set(memory.most_reserved)
            }
            _ => Err(CUDA_ERROR_INVALID_VALUE),
        }
    }

    fn cuDeviceGraphMemTrim(call: &mut Call, device: CUdevice) {
        call.settle();
        call.gpu(device)?.graph_memory.trim()?;
        call.forget_graph_allocations();
        Ok(())
    }
);

fn instantiate(call: &mut Call, graph: CUgraph, flags: u64) -> Result<CUgraphExec> {
    if flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH != 0 {
        return Err(not_simulated("launching a graph from the device"));
    }
    let (graph, disabled) = (Arc::new(call.flattened(graph)?), Default::default());
    let handle = CUgraphExec(new_handle());
    call.executables.insert(handle, Executable { graph, flags, disabled, last_launch: None });
    Ok(handle)
}

fn upload(call: &mut Call, executable: CUgraphExec, stream: CUstream) -> Result {
    let (stream, graph) = (call.named_stream(stream)?, call.executable(executable)?.graph.clone());
    call.upload(&graph, stream)
}

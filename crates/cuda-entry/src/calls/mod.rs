//! Macros that make exports. `gpushare_link::driver_calls` reads this folder to learn their names.

mod start;
mod transfer;

/// Exports each function under its name, and under those in `also`. The names in `per_thread` take
/// the null stream to mean the calling thread's own. The library's `entry::enter` makes the first
/// argument.
#[macro_export]
macro_rules! calls {
    ($(
        $(#[doc = $doc:literal])*
        $(#[also($($alias:ident),+)])?
        $(#[per_thread($($per_thread:ident),+)])?
        fn $name:ident $parameters:tt $body:block
    )*) => {$(
        const _: () = {
            $crate::calls!(@body body $parameters $body);
            $crate::calls!(@export $name body CU_STREAM_LEGACY $parameters);
            $($($crate::calls!(@export $alias body CU_STREAM_LEGACY $parameters);)+)?
            $($($crate::calls!(@export $per_thread body CU_STREAM_PER_THREAD $parameters);)+)?
        };
    )*};
    (@body $name:ident ($($parameter:ident: $type:ty),+ $(,)?) $body:block) => {
        #[allow(clippy::too_many_arguments)]
        fn $name($($parameter: $type),+) -> $crate::errors::Result $body
    };
    (@export $name:ident $body:ident $default_stream:ident
        ($call:ident: $_:ty $(, $parameter:ident: $type:ty)* $(,)?)
    ) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> CUresult {
            crate::entry::enter(stringify!($name), $default_stream, |call| {
                $($crate::errors::valid(!$crate::arguments::Argument::is_missing(&$parameter))?;)*
                $body(call, $($parameter),*)
            })
        }
    };
}

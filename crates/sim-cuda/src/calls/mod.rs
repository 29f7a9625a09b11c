//! The exports, by topic. `build.rs` reads this folder to learn which calls exist.

mod array;
mod context;
mod copy;
mod device;
mod event;
mod fill;
mod function;
mod graph;
mod graph_nodes;
mod graph_updates;
mod launch;
mod link;
mod memory;
mod module;
mod peer;
mod pointer;
mod pool;
mod start;
mod stream;
mod virtual_memory;

/// What every file here needs.
mod prelude {
    pub use gpushare_cuda_abi::driver::*;
    pub use gpushare_cuda_entry::arguments::{In, Optional, Out, Text};
    pub use gpushare_cuda_entry::{calls, new_handle};

    pub use crate::entry::Call;
    pub use crate::errors::{Result, ensure, not_simulated, valid};
}

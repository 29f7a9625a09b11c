//! A `libcuda.so.1` for simulated GPUs: the driver API over `gpushare-sim`'s shared devices, with
//! kernels run by `gpushare-ptx-exec`. `docs/simulator.md` says what it models.
//!
//! `calls` holds the exports. They work on one [`driver::Driver`] under one lock, and `engine`'s
//! thread does the work that they queue. It touches only the `simgpuN` files beside it.
#![allow(unsafe_code)]

mod attributes;
mod calls;
mod context;
mod driver;
mod engine;
mod entry;
mod errors;
mod failures;
mod graph;
mod image;
mod links;
mod memory;
mod module;
mod printed;
mod stream;

gpushare_cuda_entry::table_calls!(crate::errors::no_handler);

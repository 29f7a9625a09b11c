//! Every check, by name. `docs/simulator.md` gives the claim and the source of each.

mod broker;
mod capture;
mod copies;
mod health;
mod mappings;
mod memory;
mod neighbours;
mod peers;
mod processes;
mod streams;
mod time;

pub use peers::{IMPORTER, importer};
pub use processes::{NEIGHBOUR, neighbour};

/// Each needs a process of its own, and leaves its clearing up to that process's end.
pub type Check = fn() -> crate::Finding;

pub const CHECKS: &[(&str, Check)] = &[
    ("context-cost", memory::context_cost),
    ("stack-limit", memory::stack_limit),
    ("primary-context", memory::primary_context),
    ("allocation-rounding", memory::allocation_rounding),
    ("small-allocations", memory::small_allocations),
    ("out-of-memory", memory::out_of_memory),
    ("driver-reserve", memory::driver_reserve),
    ("module-memory", memory::module_memory),
    ("library-loads-lazily", memory::library_loads_lazily),
    ("array-memory", memory::array_memory),
    ("mapped-memory-lifetime", memory::mapped_memory_lifetime),
    ("mappings-are-whole", mappings::are_whole),
    ("mappings-alias", mappings::alias),
    ("mappings-need-access", mappings::need_access),
    ("unmapped-addresses-fault", mappings::unmapped_addresses_fault),
    ("mappings-outlive-contexts", mappings::outlive_contexts),
    ("mappings-need-peer-copies", mappings::need_peer_copies),
    ("mappings-refuse-sync-memops", mappings::refuse_sync_memops),
    ("registration-ends-with-context", mappings::registration_ends_with_context),
    ("exports-are-asked-for", peers::exports_are_asked_for),
    ("exports-cross-processes", peers::exports_cross_processes),
    ("imports-keep-memory", peers::imports_keep_memory),
    ("imports-need-a-visible-gpu", peers::imports_need_a_visible_gpu),
    ("imports-cross-links", peers::imports_cross_links),
    ("peer-access-follows-links", peers::access_follows_links),
    ("links-are-faster", peers::links_are_faster),
    ("unused-gpus-hold-nothing", peers::unused_gpus_hold_nothing),
    ("pool-reserve", memory::pool_reserve),
    ("graph-memory", memory::graph_memory),
    ("nvml-follows-memory", memory::nvml_follows_memory),
    ("nvml-omits-managed", memory::nvml_omits_managed),
    ("nvml-lists-processes", processes::nvml_lists_processes),
    ("nvml-total-covers-processes", processes::nvml_total_covers_processes),
    ("nvml-hears-xids", health::nvml_hears_xids),
    ("nvml-asks-no-recovery", health::nvml_asks_no_recovery),
    ("nvlink-is-mutual", health::nvlink_is_mutual),
    ("killed-process", processes::killed_process),
    ("stopped-process", processes::stopped_process),
    ("forked-child", processes::forked_child),
    ("visible-devices-read-at-init", processes::visible_devices_read_at_init),
    ("no-visible-device", processes::no_visible_device),
    ("launches-are-asynchronous", streams::launches_are_asynchronous),
    ("queue-is-bounded", streams::queue_is_bounded),
    ("free-synchronises", streams::free_synchronises),
    ("legacy-stream", streams::legacy_stream),
    ("per-thread-stream", streams::per_thread_stream),
    ("host-function-order", streams::host_function_order),
    ("copies-are-checked", streams::copies_are_checked),
    ("copies-in-three-dimensions", copies::in_three_dimensions),
    ("graphs-copy-and-fill", copies::in_graphs),
    ("streams-write-values", copies::streams_write_values),
    ("allocations-are-unprotected", streams::allocations_are_unprotected),
    ("faults-are-sticky", streams::faults_are_sticky),
    ("streams-overlap", neighbours::streams_overlap),
    ("copies-reach-running-kernels", neighbours::copies_reach_running_kernels),
    ("mapping-does-not-wait", neighbours::mapping_does_not_wait),
    ("linking-does-not-wait", neighbours::linking_does_not_wait),
    ("registering-does-not-wait", neighbours::registering_does_not_wait),
    ("loading-waits", neighbours::loading_waits),
    ("unregistering-waits", neighbours::unregistering_waits),
    ("printf-comes-at-synchronising", neighbours::printf_comes_at_synchronising),
    ("printf-is-whole", broker::printf_is_whole),
    ("brokers-context-fits", broker::context_fits),
    ("first-launch-does-not-wait", broker::first_launch_does_not_wait),
    ("urgent-copies-pass-full-queues", broker::urgent_copies_pass_full_queues),
    ("kernels-run-back-to-back", time::kernels_run_back_to_back),
    ("turns-cut-into-kernels", time::turns_cut_into_kernels),
    ("idle-streams-stamp-at-once", time::idle_streams_stamp_at_once),
    ("events-count-other-turns", time::events_count_other_turns),
    ("utilisation-is-late", time::utilisation_is_late),
    ("graphs-replay", capture::graphs_replay),
    ("capture-forks-must-join", capture::forks_must_join),
    ("capture-modes", capture::modes),
    ("capture-spoilt-by-waiting", capture::waiting_spoils_it),
    ("captured-event", capture::captured_event),
    ("capture-and-legacy-stream", capture::legacy_stream),
    ("relaxed-thread-polls", capture::relaxed_thread_polls),
    ("capture-ends-with-its-stream", capture::ends_with_its_stream),
    ("capture-refuses-peer-copies", capture::refuses_peer_copies),
];

//! Whether a device can run what a program has chosen for another.

use anyhow::ensure;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use gpushare_channel::Device;

/// Those that a launch is refused for passing.
const LIMITS: [(CUdevice_attribute, &str); 10] = [
    (CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, "threads in a block"),
    (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, "threads along a block's x"),
    (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, "threads along a block's y"),
    (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, "threads along a block's z"),
    (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, "blocks along a grid's x"),
    (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, "blocks along a grid's y"),
    (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, "blocks along a grid's z"),
    (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, "bytes of shared memory"),
    (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, "bytes of shared memory on request"),
    (CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, "bytes of constants"),
];

pub fn fits(device: &Device, told: &Device) -> anyhow::Result<()> {
    let both = |attribute: CUdevice_attribute| {
        [device, told].map(|it| it.attributes.get(attribute as usize).copied().unwrap_or(0))
    };
    let [major, told_major] = both(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    let [minor, told_minor] = both(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    let mend = format!("choose a GPU like the {} that it started on", told.name);
    ensure!(
        (major, minor) == (told_major, told_minor),
        "it has compute capability {major}.{minor}, and the program was told of \
         {told_major}.{told_minor}; {mend}"
    );
    for (attribute, what) in LIMITS {
        let [has, needs] = both(attribute);
        ensure!(has >= needs, "it takes {has} {what}, and the program was told of {needs}; {mend}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device_with(attribute: CUdevice_attribute, value: i32) -> Device {
        let mut attributes = vec![9; CU_DEVICE_ATTRIBUTE_MAX as usize];
        attributes[attribute as usize] = value;
        Device {
            name: "H100".into(),
            uuid: [0; 16],
            driver_version: 0,
            attributes,
            quota: 0,
            used: 0,
        }
    }

    #[test]
    fn another_capability_or_a_smaller_limit_does_not_fit_and_a_slower_device_does() {
        let told = device_with(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 9);
        let cause =
            |attribute, value| Some(fits(&device_with(attribute, value), &told).err()?.to_string());
        let shared = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK;
        assert_eq!(
            [cause(shared, 10), cause(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1)],
            [None, None]
        );
        assert!(cause(shared, 8).unwrap().starts_with("it takes 8 bytes of shared memory, and"));
        let newer = cause(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 10).unwrap();
        assert!(newer.contains("capability 10.9, and the program was told of 9.9"), "{newer}");
    }
}

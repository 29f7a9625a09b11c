//! The broker maps only memory that can neither shrink under it nor be billed to it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use gpushare_channel::{BROKEN, Reader, SharedMemory, sealed_file};
use gpushare_protocol::Channel;
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};

use crate::hostile::Ends;

const BYTES: u64 = 1 << 16;

fn memory(is_written: bool, seals: SealFlags) -> OwnedFd {
    let file = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
    fs::ftruncate(&file, BYTES).unwrap();
    if is_written {
        fs::fallocate(&file, FallocateFlags::empty(), 0, BYTES).unwrap();
    }
    fs::fcntl_add_seals(&file, seals).unwrap();
    file
}

#[test]
fn only_whole_and_sealed_memory_is_adopted_and_then_nothing_can_keep_it_from_being_emptied() {
    let sized = SealFlags::SHRINK | SealFlags::GROW;
    let decoy = memory(false, SealFlags::empty());
    fs::fallocate(&decoy, FallocateFlags::KEEP_SIZE, BYTES, BYTES).unwrap();
    fs::fcntl_add_seals(&decoy, sized).unwrap();
    for (what, file) in [
        ("a hole, with as many pages beyond its end", decoy),
        ("a pipe", std::io::pipe().unwrap().0.into()),
        ("a file", File::open(std::env::current_exe().unwrap()).unwrap().into()),
        ("memory that can shrink", memory(true, SealFlags::GROW)),
        ("memory with holes", memory(false, sized)),
        ("memory that cannot be emptied", memory(true, sized | SealFlags::FUTURE_WRITE)),
        ("part of a page", sealed_file(b"short").unwrap()),
        ("nothing", sealed_file(b"").unwrap()),
    ] {
        assert!(SharedMemory::adopt(&file).is_err(), "{what}");
    }
    let file = memory(true, sized);
    let both = [(); 2].map(|()| SharedMemory::adopt(&file).unwrap());
    assert_eq!(both.map(|it| it.bytes() as u64), [BYTES; 2]);
    assert!(fs::fcntl_add_seals(&file, SealFlags::FUTURE_WRITE).is_err());
    SharedMemory::empty(&file);
    assert_eq!(fs::fstat(&file).unwrap().st_blocks, 0);
}

#[test]
fn a_channel_of_another_size_is_refused() {
    let right = Ends::new().client.memory().bytes();
    for (bytes, is_taken) in [(right - 4096, false), (right, true), (right + 4096, false)] {
        let (_memory, file) = SharedMemory::create(bytes).unwrap();
        assert_eq!(Reader::new(Channel::pair().unwrap().0, &file).is_ok(), is_taken);
    }
}

#[test]
fn a_strange_descriptor_or_a_second_one_breaks_the_channel() {
    let sealed = || sealed_file(b"text").unwrap();
    for files in [vec![std::io::pipe().unwrap().0.into()], vec![sealed(), sealed()]] {
        let Ends { client, reader, .. } = Ends::new();
        files.iter().for_each(|file: &OwnedFd| client.pass(file.as_fd()).unwrap());
        reader.board().listen();
        assert_eq!((client.failure(), reader.board().is_over()), (Some(BROKEN.0), true));
    }
}

#[test]
fn two_workers_can_adopt_one_file_at_once() {
    let files = Vec::from_iter((0..500).map(|_| SharedMemory::create(4096).unwrap().1));
    let together = std::sync::Barrier::new(2);
    let adopted = || {
        let adopts = |file: &&OwnedFd| {
            together.wait();
            SharedMemory::adopt(file).is_ok()
        };
        files.iter().filter(adopts).count()
    };
    let both = std::thread::scope(|scope| {
        [scope.spawn(adopted), scope.spawn(adopted)].map(|it| it.join().unwrap())
    });
    assert_eq!(both, [files.len(); 2]);
}

//! A channel that two brokers have, during a move.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use gpushare_channel::{Answer, Call, Reader, Request, Rest, decode, sealed_file};

use crate::hostile::Ends;

fn second_reader(of: &Reader) -> Reader {
    let board = of.board();
    let socket = board.socket().as_fd().try_clone_to_owned().unwrap().into();
    let reader = Reader::new(socket, &board.file().try_clone_to_owned().unwrap()).unwrap();
    assert!(reader.board().suspend());
    reader
}

#[test]
fn the_second_broker_goes_on_where_the_first_stopped_and_the_first_is_heard_no_more() {
    let Ends { client, mut writer, reader: mut first } = Ends::new();
    let (calls, mut bytes) = ([Call::Bind, Call::Load].map(|call| Request::Call { call }), vec![]);
    client.send(&mut writer, &calls[0]).unwrap();
    assert_eq!(first.next(&mut bytes), Ok(true));
    first.answer(&Answer::Done);
    let mut second = second_reader(&first);
    thread::scope(|threads| {
        let listener = threads.spawn(|| first.board().listen());
        assert!(first.board().suspend());
        client.pass(sealed_file(b"text").unwrap().as_fd()).unwrap();
        client.send(&mut writer, &calls[1]).unwrap();
        first.board().let_go();
        listener.join().unwrap();
    });
    first.board().fail(700, "it has been released here");
    first.board().empty_once_closed();
    assert!(first.take_file().is_none() && client.failure().is_none() && !client.has_hung_up());

    second.go_on_from(first.position());
    second.board().claim(None);
    assert_eq!((second.next(&mut bytes), decode(&bytes)), (Ok(true), Some(calls[1].clone())));
    second.answer(&Answer::Handle { handle: 3 });
    assert_eq!(client.answer(2), Ok(Answer::Handle { handle: 3 }));
    assert!(second.board().socket().receive_packet(&mut [0], Duration::ZERO).unwrap().1.is_some());
}

#[test]
fn a_failure_during_a_move_shows_if_the_channel_stays() {
    let Ends { client, reader, .. } = Ends::new();
    reader.board().suspend();
    reader.board().fail(700, "the cause");
    assert_eq!(client.failure(), None);
    reader.board().claim(None);
    assert_eq!((client.failure(), client.failure_line()), (Some(700), "the cause".into()));
}

/// A lost wake-up hangs it.
#[test]
fn a_sleeper_that_was_nudged_in_vain_is_still_woken_by_its_process() {
    let Ends { client, mut writer, reader } = Ends::new();
    thread::scope(|threads| {
        threads.spawn(|| reader.board().listen());
        let sleeper = threads.spawn(|| reader.rest(Rest::Sleep, || reader.has_request()));
        thread::sleep(Duration::from_millis(50));
        reader.board().nudge();
        client.send(&mut writer, &Request::Call { call: Call::Bind }).unwrap();
        sleeper.join().unwrap();
        client.close(Duration::ZERO);
    });
}

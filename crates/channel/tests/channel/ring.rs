use std::thread;
use std::time::Duration;

use gpushare_channel::limits::LONGEST_MESSAGE;
use gpushare_channel::{Broken, Call, Gone, Request, Rest, Shape, Work, decode};
use proptest::prelude::*;

use crate::hostile::{Ends, reads_only_what_is_claimed};
use crate::messages::{answers, requests};

const BIND: Request = Request::Call { call: Call::Bind };

#[test]
fn requests_and_answers_cross_unchanged() {
    let (Ends { client, mut writer, mut reader }, mut bytes) = (Ends::new(), Vec::new());
    requests().iter().for_each(|request| client.send(&mut writer, request).unwrap());
    for request in requests() {
        assert_eq!((reader.next(&mut bytes), decode(&bytes)), (Ok(true), Some(request)));
    }
    assert_eq!(reader.next(&mut bytes), Ok(false));
    for (answer, call) in answers().into_iter().zip(1..) {
        reader.answer(&answer);
        assert_eq!(client.answer(call), Ok(answer));
    }
}

/// A lost wake-up at either end hangs it.
#[test]
fn many_rings_full_arrive_in_order_though_both_ends_sleep() {
    let Ends { client, mut writer, mut reader } = Ends::new();
    let text = Vec::from_iter((0..LONGEST_MESSAGE).map(|at| (at % 251) as u8));
    let launch = |number: u32| {
        let arguments = &text[..number as usize * 997 % (LONGEST_MESSAGE - 64)];
        let shape = Shape { grid: [1; 3], block: [1; 3], shared: 0 };
        Request::Work { stream: 0, work: Work::Launch { kernel: number, shape, arguments } }
    };
    let (board, mut bytes) = (reader.board().clone(), Vec::new());
    thread::scope(|threads| {
        threads.spawn(|| board.listen());
        threads.spawn(|| (0..400).for_each(|at| client.send(&mut writer, &launch(at)).unwrap()));
        let is_in_order = (0..400).fold(true, |so_far, number| {
            while !reader.next(&mut bytes).unwrap() {
                reader.make_room();
                board.announce();
                let rest = [Rest::Sleep, Rest::Doze(Duration::from_secs(600))][number as usize % 2];
                reader.rest(rest, || reader.has_request());
            }
            so_far && decode(&bytes) == Some(launch(number))
        });
        client.close(Duration::ZERO);
        assert!(is_in_order);
    });
}

#[test]
fn a_waiting_process_learns_of_its_first_failure_or_of_the_brokers_end() {
    let Ends { client, mut writer, reader } = Ends::new();
    client.send(&mut writer, &BIND).unwrap();
    thread::scope(|threads| {
        let waiter = threads.spawn(|| client.answer(1));
        reader.board().fail(700, &"é".repeat(LONGEST_MESSAGE));
        reader.board().fail(1, "a later one");
        assert_eq!(waiter.join().unwrap(), Err(Gone));
    });
    let line = client.failure_line();
    assert!(client.failure() == Some(700) && line.len() > 500 && line.chars().all(|it| it == 'é'));

    let Ends { client, reader, .. } = Ends::new();
    drop(reader);
    assert_eq!((client.answer(1), client.failure()), (Err(Gone), None));
}

#[test]
fn a_count_or_a_length_that_cannot_be_true_breaks_the_channel() {
    let longest = LONGEST_MESSAGE as u64;
    for (words, claimed, expected) in [
        (&[8, 1, 0][..], 3, (2, Ok(()))),
        (&[longest], 1 + longest / 8, (1, Ok(()))),
        (&[8, 1, 9, 1], 4, (1, Err(Broken))),
        (&[longest + 1], 2 + longest / 8, (0, Err(Broken))),
        (&[u64::MAX], 1, (0, Err(Broken))),
        (&[0], 1 << 20, (0, Err(Broken))),
        (&[0], u64::MAX, (0, Err(Broken))),
    ] {
        assert_eq!(reads_only_what_is_claimed(words, claimed), expected, "{words:?}, {claimed}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn no_contents_of_the_ring_make_the_reader_panic_or_read_too_far(
        words in prop::collection::vec(prop_oneof![8 => 0..40u64, 1 => any::<u64>()], 0..40),
        claimed in prop_oneof![8 => 0..48u64, 1 => any::<u64>()],
    ) {
        let _ = reads_only_what_is_claimed(&words, claimed);
    }
}

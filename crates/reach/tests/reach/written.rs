use super::*;

/// What comes before `---` is at module scope. `a`, `b` and `c` start with the three arguments.
fn module(text: &str) -> String {
    let (outside, inside) = text.split_once("---").unwrap_or(("", text));
    format!(
        ".version 8.7\n.target sm_90\n.address_size 64\n{outside}
        .entry k(.param .u64 pa, .param .u64 pb, .param .u64 pc) {{
        .reg .b64 a, b, c, d, e; .reg .b32 x, y; .reg .pred p;
        ld.param.u64 a, [pa]; ld.param.u64 b, [pb]; ld.param.u64 c, [pc]; {inside} ret; }}"
    )
}

#[track_caller]
fn expect(cases: &[(&str, [u64; 3], &str)]) {
    for (text, arguments, expected) in cases {
        assert_eq!(touched(&module(text), "k", arguments), *expected, "{text} {arguments:x?}");
    }
}

#[test]
fn each_kind_of_access_reads_or_writes() {
    expect(&[
        ("", [A, B, C], ""),
        ("ld.global.u32 x, [a]; st.u32 [b+4], x;", [A, B, C], "r0 w1"),
        ("ld.global.u32 x, [a]; st.u32 [b], x;", [C, C + 8, A], "w2"),
        ("atom.global.add.u32 x, [a], 1; red.add.u32 [c], 1;", [A, B, C], "w0 w2"),
        (".shared .b32 s; cp.async.ca.shared.global [s], [b], 4;", [A, B, C], "r1"),
        ("st.shared.u32 [a], x; st.local.u32 [b], x; prefetch.L2 [c];", [A, B, C], ""),
        ("st.global.u64 [a], b;", [A, B, C], "w0"),
        (".global .u32 v; --- ld.global.u32 x, [v];", [A, B, C], "rV"),
        (".global .u32 v; --- mov.u64 d, v; cvta.global.u64 e, d; st.u32 [e], x;", [A; 3], "wV"),
        (".const .u32 v; --- ld.const.u32 x, [v];", [A, B, C], "rC"),
    ]);
}

#[test]
fn a_word_that_is_in_no_allocation_must_be_null_or_a_count() {
    let sum = "add.s64 d, a, b; st.u32 [d], x;";
    expect(&[
        (sum, [A, 64, NOWHERE], "w0"),
        (sum, [-64i64 as u64, B, 0], "w1"),
        (sum, [0, 64, 0], ""),
        (sum, [NOWHERE, 64, 0], ALL),
        ("rem.u64 d, b, 9; add.s64 e, a, d; st.u32 [e], x;", [A, NOWHERE, 0], "w0"),
    ]);
}

#[test]
fn what_is_loaded_is_an_index_only_beside_a_pointer() {
    let sum = "ld.u64 d, [a]; add.s64 e, b, d; st.u32 [e], x;";
    let moved = "ld.u64 d, [a]; sub.s64 d, d, c; add.s64 e, b, d; st.u32 [e], x;";
    expect(&[
        (sum, [A, B, 0], "r0 w1"),
        (sum, [A, 64, 0], ALL),
        (sum, [A, 0, 0], ALL),
        (moved, [A, B, 1], "r0 w1"),
        (moved, [A, B, B], ALL),
        ("ld.u32 x, [a]; mad.wide.u32 d, x, 4, b; st.u32 [d], x;", [A, 0, 0], "r0"),
    ]);
}

#[test]
fn a_pointer_is_followed_through_choices_loops_and_alignment() {
    expect(&[
        ("selp.b64 d, a, b, p; st.u32 [d], x;", [A, B, C], "w0 w1"),
        ("selp.b64 d, a, 0, p; st.u32 [d], x;", [A, B, C], "w0"),
        ("l: ld.u32 x, [d]; mov.b64 d, e; add.s64 e, a, 4; @p bra l;", [A, B, C], "r0"),
        ("and.b64 d, a, -16; and.b64 e, b, 15; add.s64 d, d, e; st.u32 [d], x;", [A, B, C], "w0"),
        ("sub.s64 d, b, a; add.s64 e, a, d; st.u32 [e], x;", [A, B, C], "w0 w1"),
    ]);
}

#[test]
fn what_cannot_be_followed_reaches_everything() {
    for text in [
        "ld.u64 d, [a]; st.u32 [d], x;",
        "l: ld.u64 a, [a]; @p bra l;",
        "ld.shared.u64 d, [x]; selp.b64 e, a, d, p; ld.u32 x, [e];",
        ".const .u64 v; --- ld.const.u64 d, [v]; ld.u32 x, [d];",
        "atom.exch.b64 d, [a], 0; ld.u32 x, [d];",
        "mov.u64 d, 4096; st.u32 [d], x;",
        "st.u32 [4096], x;",
        "mov.b64 {x, y}, a; mov.b64 d, {x, y}; add.s64 d, d, c; st.u32 [d], x;",
        "cvt.u64.u32 d, x; shl.b64 d, d, 32; or.b64 d, d, c; st.u32 [d], x;",
        "add.s64 d, c, 0x200000000000; st.u32 [d], x;",
        "future.b64 d, a; st.u32 [d], x;",
        "future.global [a], x;",
        "t: .callprototype _ (); call a, (), t;",
        ".extern .func vprintf(); --- call vprintf;",
        ".func again() { call again; ret; } --- call again;",
        ".shared .u32 r1; --- .reg .b64 r<2>; mov.b64 r1, a; st.u32 [r1], x;",
    ] {
        expect(&[(text, [A, B, 8], ALL)]);
    }
}

#[test]
fn each_call_is_followed_with_its_own_arguments() {
    let functions = "
        .func (.param .b64 r) at(.param .b64 base, .param .b64 index) { .reg .b64 a, b;
            ld.param.b64 a, [base]; ld.param.b64 b, [index]; mad.lo.s64 a, b, 4, a;
            st.param.b64 [r], a; ret; }
        .func set(.reg .b64 to) { st.u32 [to], 1; ret; } ---";
    let at = |store: &str| {
        format!(
            "{{ .param .b64 p0, p1, r0; {store} st.param.b64 [p1], 3; call (r0), at, (p0, p1);
            ld.param.b64 d, [r0]; }}"
        )
    };
    let (first, second) = (at("st.param.b64 [p0], a;"), at("st.param.b64 [p0], b;"));
    let twice = format!("{functions} {first} ld.u32 x, [d]; {}", second.replace(" d,", " e,"));
    let halves = at("st.param.b32 [p0], x; st.param.b32 [p0+4], y;");
    expect(&[
        (&format!("{twice} call set, (e);"), [A, B, C], "r0 w1"),
        (&format!("{functions} {halves} call set, (d);"), [A, B, C], ALL),
        (&format!("{functions} ld.u64 d, [a]; call set, (d);"), [A, B, C], ALL),
    ]);
}

#[test]
fn calls_that_double_at_each_level_and_a_long_chain_backwards_take_no_time() {
    let mut text = ".func f0(.reg .b64 to) { st.u32 [to], 1; ret; }".to_string();
    for level in 1..5000 {
        let call = format!("call f{}, (to);", level - 1);
        text += &format!(".func f{level}(.reg .b64 to) {{ {call} {call} {call} ret; }}");
    }
    let moves = String::from_iter((0..50_000).map(|it| format!("mov.b64 r{it}, r{};", it + 1)));
    let chain = format!(".reg .b64 r<50001>; ld.u32 x, [r0]; {moves} mov.b64 r50000, c;");
    expect(&[
        (&format!("{text} --- call f30, (b); {chain}"), [A, B, C], "w1 r2"),
        (&format!("{text} --- call f4999, (b);"), [A, B, C], ALL),
    ]);
}

#[test]
fn bytes_that_are_cut_short_and_arguments_that_are_too_few_reach_everything() {
    assert_eq!(Reach::from_bytes(vec![0, 1, 0]), Reach::EVERYTHING);
    assert_eq!(touched(&module("st.u32 [c], x;"), "k", &[A, B]), ALL);
}

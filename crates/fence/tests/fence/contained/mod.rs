//! The Contained level, on both sides. What its output does when it runs is tried in fence-trials.

mod nvidia;
mod refusals;
mod shapes;
mod weakened;

use gpushare_fence::{Level, Mode, Options, Refusal, Refused, fence};
use gpushare_fence_verify::verify;

const FORMS: &str = include_str!("forms.ptx");
const MODES: [Mode; 2] = [Mode::Mask, Mode::Check];
const HEADER: &str = ".version 8.7\n.target sm_90a\n.address_size 64\n";

/// The verified output, and the first refusal.
fn contain(text: &str, mode: Mode) -> (String, Option<Refusal>) {
    let options = Options::new(mode, Level::Contained, Refused::Drop);
    let fenced = fence(text, options).unwrap();
    assert_eq!(flaw(&fenced.ptx), None, "in\n{}", fenced.ptx);
    (fenced.ptx, fenced.manifest.kernels.into_iter().find_map(|kernel| kernel.refusal))
}

/// The verified output of a module that is not refused.
fn contained(text: &str, mode: Mode) -> String {
    let (ptx, refusal) = contain(text, mode);
    assert_eq!(refusal, None);
    ptx
}

fn flaw(text: &str) -> Option<String> {
    let verdicts = verify(text, Level::Contained).unwrap();
    verdicts.into_iter().find_map(|verdict| verdict.flaw).map(|flaw| flaw.to_string())
}

/// What comes before `---` is at module scope, and the rest is the body of a kernel.
fn module(text: &str) -> String {
    let (outside, inside) = text.split_once("---").unwrap_or(("", text));
    format!(
        "{HEADER}{outside}
        .visible .entry kernel(.param .u64 pointer) {{
        .reg .b64 a, b; .reg .b32 x, y; .reg .pred p;
        ld.param.u64 a, [pointer]; cvt.u32.u64 x, a; setp.eq.u32 p, x, 0;
        {inside}
        ret; }}"
    )
}

/// A kernel that calls `vprintf` with the first of `formats`, or else the last.
fn printing(formats: [&str; 2]) -> String {
    let [first, last] = formats.map(|format| {
        let bytes = Vec::from_iter(format.bytes().map(|byte| byte.to_string()));
        format!("[{}] = {{{}}}", format.len() + 1, bytes.join(","))
    });
    module(&format!(
        ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 l);
        .global .b8 first{first}; .global .b8 last{last};
        --- .param .b64 f; .param .b64 l; .param .b32 r;
        cvta.global.u64 b, first; @p cvta.global.u64 b, last;
        st.param.b64 [f], b; st.param.b64 [l], a; call (r), vprintf, (f, l);"
    ))
}

#[test]
fn nothing_is_left_that_could_fault_or_leak() {
    let gone =
        ["trap", "__assertfail", "prefetch", "cache_hint", "bra.uni", ".b8 array", ".b8 own"];
    for mode in MODES {
        let ptx = contained(FORMS, mode);
        for text in gone {
            assert!(FORMS.contains(text) && !ptx.contains(text), "{text} in\n{ptx}");
        }
    }
}

#[test]
fn a_frame_lies_above_the_largest_that_it_calls() {
    let function = |name, bytes| {
        format!(".func {name}() {{ .local .align 4 .b8 v[{bytes}]; st.local.u32 [v], 0; ret; }}")
    };
    let text = format!(
        "{} {} --- .local .align 32 .b8 own[40]; st.local.u32 [own], x; call small; call large;",
        function("small", 8),
        function("large", 100),
    );
    let ptx = contained(&module(&text), Mode::Mask);
    assert!(ptx.contains(".local .align 32 .b8 __gpushare_locals[176];"), "{ptx}");
    assert_eq!(ptx.matches(".local .align").count(), 1, "{ptx}");
}

#[test]
fn mask_puts_no_guard_on_an_access_that_is_sure_to_fit() {
    let guards = |declaration: &str| {
        let text = module(&format!("{declaration} --- st.shared.u64 [tile+8], a;"));
        let ptx = contained(&text, Mode::Mask);
        ptx.lines().find(|line| line.contains("st.shared.u64")).unwrap().contains('@')
    };
    assert!(!guards(".shared .align 8 .b8 tile[8];"));
    assert!(guards(".shared .align 8 .b8 tile[7];"));
    assert!(guards(".extern .shared .align 8 .b8 tile[];"));
}

#[test]
fn a_format_keeps_its_meaning_in_the_words_that_the_driver_knows() {
    let ptx = contained(&printing(["%%%-8.3f", "%zu"]), Mode::Mask);
    for copy in ["%%%-8.3f\0", "%llu\0"] {
        let bytes = Vec::from_iter(copy.bytes().map(|byte| byte.to_string())).join(", ");
        let is_copy = |line: &str| line.contains("__gpushare_format") && line.contains(&bytes);
        assert!(ptx.lines().any(is_copy), "{copy} in\n{ptx}");
    }
}

#[test]
fn a_kernel_whose_parameter_becomes_generic_reads_a_local_copy() {
    let text = module("mov.u64 b, pointer; cvta.param.u64 b, b; add.u64 b, b, a; ld.u32 y, [b];");
    let ptx = contained(&text, Mode::Mask);
    assert!(ptx.contains("ld.local.u32 y") && !ptx.contains("cvta.param"), "{ptx}");
}

#[test]
fn a_pragma_that_the_verifier_would_reject_is_dropped() {
    let text = r#".pragma "used_bytes_mask 15"; .pragma "nounroll now"; --- st.global.u32 [a], x;"#;
    assert!(!contained(&module(text), Mode::Mask).contains(".pragma"));
}

#[test]
fn a_functions_address_is_one_number_in_code_and_in_initial_values() {
    let text = module(
        ".func one() { ret; } .func two() { ret; }
        .global .u64 table[2] = {one, two}; .global .u8 second[2] = {0xFF(two), 0xFF000000(two)};
        --- mov.u64 b, two; st.global.u64 [a], b; ld.global.u64 b, [a+8];
        { shape: .callprototype _ (); call b, (), shape; }",
    );
    let ptx = contained(&text, Mode::Mask);
    let lines = |word: &str| Vec::from_iter(ptx.lines().filter(|line| line.contains(word)));
    let numbers = |line: &str| {
        let words = line.split_once('{').map_or(line, |it| it.1).split([' ', ',', '}', ';', '\t']);
        Vec::from_iter(words.filter_map(|word| word.parse::<u64>().ok()))
    };
    let [one, two] = numbers(lines("table[")[0])[..] else { panic!("{ptx}") };
    assert!(one != two && one > 0, "{ptx}");
    assert_eq!(numbers(lines("second[")[0]), [two & 0xff, two >> 24]);
    let moved = Vec::from_iter(lines("mov.u64").into_iter().flat_map(numbers));
    assert_eq!([one, two].map(|it| moved.iter().filter(|&&n| n == it).count()), [1, 2], "{ptx}");
}

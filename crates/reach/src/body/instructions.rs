//! What each instruction does to memory, and to the values that may be pointers. Those have 64
//! bits: anything narrower is a number, and a word that is put together from pieces is foreign.

use gpushare_ptx::tree::{Instruction, Literal, Operand};

use super::{Body, LEAST_ADDRESS};
use crate::flow::Node;
use crate::reach::{Everything, Use};
use crate::value::{PRIVATE, Value, Way};

fn is_word(kind: &str) -> bool {
    matches!(kind, "b64" | "u64" | "s64" | "f64")
}

/// Or wider, or a pair that is packed into one.
fn may_hold_a_word(kind: &str) -> bool {
    is_word(kind) || matches!(kind, "b128" | "f32x2")
}

fn is_private(space: &str) -> bool {
    matches!(space.split("::").next(), Some("shared" | "local" | "const" | "param"))
}

fn has_address(operand: &Operand<'_>) -> bool {
    match operand {
        Operand::Address { .. } | Operand::Element(..) | Operand::Coordinates(_) => true,
        Operand::Vector(all) | Operand::List(all) => all.iter().any(has_address),
        _ => false,
    }
}

fn elements<'o, 'a>(operand: &'o Operand<'a>) -> &'o [Operand<'a>] {
    match operand {
        Operand::Vector(all) => all,
        _ => std::slice::from_ref(operand),
    }
}

fn integer(operand: &Operand<'_>) -> Option<u64> {
    match *operand {
        Operand::Literal(Literal::Integer(bits)) => Some(bits),
        _ => None,
    }
}

impl<'a> Body<'_, '_, 'a> {
    pub(super) fn follow(&mut self, it: &Instruction<'a>) -> Result<(), Everything> {
        match &it.operands[..] {
            all if it.opcode == "call" => self.call(all),
            all if all.iter().any(has_address) => self.access(it),
            [result, inputs @ ..] if !inputs.is_empty() => self.compute(it, result, inputs),
            _ => Ok(()),
        }
    }

    fn access(&mut self, it: &Instruction<'a>) -> Result<(), Everything> {
        let has = |word| it.modifiers.iter().any(|found| found == word);
        let (result, address, used) = match (it.opcode, &it.operands[..]) {
            ("prefetch" | "prefetchu" | "applypriority", _) => return Ok(()),
            ("ld" | "ldu" | "ldmatrix", [to, from, ..]) => (Some(to), from, Use::Read),
            ("wmma", [to, from, ..]) if has("load") => (Some(to), from, Use::Read),
            ("atom", [to, at, ..]) => (Some(to), at, Use::Write),
            ("st" | "red" | "stmatrix" | "wmma" | "discard", [at, ..]) => (None, at, Use::Write),
            ("cp", [_, from, ..]) if has("global") && !has("bulk") => (None, from, Use::Read),
            _ => return Err(Everything),
        };
        let &Operand::Address { base: Some(base), offset, .. } = address else {
            return Err(Everything);
        };
        let space = it.modifiers.iter().find(|word| is_private(word)).filter(|_| !has("global"));
        let is_parameter = space.is_some_and(|space| space.starts_with("param"));
        let kind = it.modifiers.iter().last().unwrap_or_default();
        let offsets = (0..).map(|index: i64| offset.wrapping_add(8 * index));
        self.reads_constants |= space == Some("const");
        match (space, &it.operands[..]) {
            (None, _) => {
                let address = self.named(base)?;
                self.accesses.push((address, used));
            }
            (_, [_, stored]) if is_parameter && it.opcode == "st" && kind != "b128" => {
                let all = elements(stored);
                let per_word = if is_word(kind) {
                    1
                } else if kind.ends_with("32") {
                    2
                } else {
                    4
                };
                for (element, at) in all.iter().step_by(per_word).zip(offsets.clone()) {
                    let word = is_word(kind).then(|| self.value(element)).transpose()?;
                    self.store_at(base, at, word)?;
                }
            }
            _ if is_parameter && used == Use::Write => return Err(Everything),
            _ => {}
        }
        let is_wide = it.modifiers.iter().any(may_hold_a_word);
        for (element, at) in result.map_or(&[][..], elements).iter().zip(offsets) {
            match self.result(element, None)? {
                to if is_parameter && is_word(kind) => self.load_word(base, at, to)?,
                to => self.flow.give(to, if is_wide { Value::FOREIGN } else { Value::NUMBER }),
            }
        }
        Ok(())
    }

    fn result(&mut self, it: &Operand<'a>, alias: Option<(Node, i64)>) -> Result<Node, Everything> {
        let node = match it {
            Operand::Name(name) | Operand::Component(name, _) => self.register(name),
            Operand::Pair(first, _) => return self.result(first, None),
            // An instruction with no result, such as a barrier's.
            Operand::Literal(_) => self.flow.node(),
            _ => return Err(Everything),
        };
        self.parameters.note_set(node, alias);
        Ok(node)
    }

    fn compute(
        &mut self,
        it: &Instruction<'a>,
        result: &Operand<'a>,
        inputs: &[Operand<'a>],
    ) -> Result<(), Everything> {
        let has = |word| it.modifiers.iter().any(|found| found == word);
        let is_wide = match it.opcode {
            // The type of its result comes first, after the way to round.
            "cvt" => {
                it.modifiers.iter().filter(|it| it.ends_with(char::is_numeric)).take(1).any(is_word)
            }
            "setp" => false,
            _ => has("wide") || it.modifiers.iter().any(may_hold_a_word),
        };
        if !is_wide || matches!(result, Operand::Vector(_)) {
            let is_split = it.opcode == "mov" && has("b64") && !has("v2");
            let value = if is_wide && !is_split { Value::FOREIGN } else { Value::NUMBER };
            for element in elements(result) {
                let to = self.result(element, None)?;
                self.flow.give(to, value);
            }
            return Ok(());
        }
        let nodes = inputs.iter().map(|input| self.value(input)).collect::<Result<Vec<_>, _>>()?;
        let literal = inputs.get(1).and_then(integer);
        let alias = match (it.opcode, &inputs[0], literal) {
            ("mov", Operand::Name(_), _) => Some((nodes[0], 0)),
            ("add", Operand::Name(_), Some(offset)) => Some((nodes[0], offset.cast_signed())),
            _ => None,
        };
        let to = self.result(result, alias)?;
        let mix = |body: &mut Self, nodes: &[Node], to| {
            body.flow.give(to, Value::NUMBER);
            nodes.iter().for_each(|&node| body.flow.pass(node, to, Way::Mixed));
        };
        match (it.opcode, &nodes[..], literal) {
            ("cvta", ..) if it.modifiers.iter().any(is_private) => {
                self.reads_constants |= has("const");
                self.flow.give(to, Value::based_on(PRIVATE));
            }
            ("mov" | "cvta", &[from], _) => self.flow.pass(from, to, Way::Whole),
            ("selp" | "slct" | "min" | "max", &[one, other, ..], _) => {
                [one, other].into_iter().for_each(|from| self.flow.pass(from, to, Way::Whole));
            }
            ("add" | "or", &[one, other], _) if !has("f64") => self.flow.add([one, other], to),
            ("sub", &[base, _], _) | ("mad", &[_, _, base], _) if !has("f64") => {
                let index = self.flow.node();
                mix(self, if it.opcode == "sub" { &nodes[1..] } else { &nodes[..2] }, index);
                self.flow.add([base, index], to);
            }
            ("and", _, Some(..LEAST_ADDRESS)) => self.flow.give(to, Value::NUMBER),
            // It aligns a pointer.
            ("and", &[from, _], Some(mask)) if !mask < 1 << 16 => {
                self.flow.pass(from, to, Way::Whole)
            }
            ("shl", _, Some(..32))
            | ("mul" | "div" | "rem" | "shr" | "and" | "xor" | "not" | "neg" | "abs" | "cvt", ..) => {
                mix(self, &nodes, to)
            }
            _ => {
                mix(self, &nodes, to);
                self.flow.give(to, Value::FOREIGN);
            }
        }
        Ok(())
    }
}

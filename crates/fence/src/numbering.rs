//! Replaces each device function's address with a number. By now an address only chooses among direct
//! calls, and a number that is stored in memory still does so after the module is loaded elsewhere.

use foldhash::HashMap;
use gpushare_ptx::tree::{Initializer, Item, Literal, Operand, Statement};

use crate::scope::Scope;

/// Like addresses, they are far from null, and even: C++ marks a virtual member's pointer as odd.
const FIRST: u64 = 0x4000_0000;
const STEP: u64 = 16;

struct Numbers<'a, 'm> {
    scope: &'m Scope<'a>,
    given: HashMap<&'a str, u64>,
}

pub(crate) fn number_functions<'a>(items: &mut [Item<'a>], scope: &Scope<'a>) {
    let mut numbers = Numbers { scope, given: HashMap::default() };
    for item in items {
        match item {
            Item::Variable(variable) => {
                variable.initializer.iter_mut().for_each(|it| numbers.put_in(it))
            }
            Item::Function(function) => {
                function.body.iter_mut().flatten().for_each(|it| numbers.put_in_move(it))
            }
            _ => {}
        }
    }
}

impl Numbers<'_, '_> {
    fn of(&mut self, name: &str) -> Option<u64> {
        let function = self.scope.function(name).filter(|function| !function.is_kernel)?;
        let next = FIRST + STEP * self.given.len() as u64;
        Some(*self.given.entry(function.signature.name).or_insert(next))
    }

    fn put_in_move(&mut self, statement: &mut Statement<'_>) {
        if let Statement::Instruction(instruction) = statement
            && instruction.opcode == "mov"
            && let [_, source] = &mut instruction.operands[..]
            && let Operand::Name(name) = source
            && let Some(number) = self.of(name)
        {
            *source = Operand::Literal(Literal::Integer(number));
        }
    }

    /// The parser bounds the depth.
    fn put_in(&mut self, value: &mut Initializer<'_>) {
        match *value {
            Initializer::List(ref mut all) => all.iter_mut().for_each(|inner| self.put_in(inner)),
            Initializer::Address { name, offset, mask, .. } => {
                if let Some(number) = self.of(name) {
                    let (whole, mask) = (number.wrapping_add_signed(offset), mask.unwrap_or(!0));
                    let part = (whole & mask).unbounded_shr(mask.trailing_zeros());
                    *value = Initializer::Literal(Literal::Integer(part));
                }
            }
            Initializer::Literal(_) | Initializer::Field { .. } => {}
        }
    }
}

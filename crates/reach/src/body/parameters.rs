//! Follows words through `.param` variables: a function's own, and those of the calls that it makes.

use std::collections::BTreeMap;

use gpushare_fence::variable_bytes;
use gpushare_ptx::tree::{Operand, Variable};
use rustc_hash::FxHashMap;

use super::{Body, Symbol};
use crate::flow::Node;
use crate::reach::Everything;
use crate::value::{MOST_WORDS, PRIVATE, Value, Way};

/// Of a result. Further ones are foreign.
const MOST_RETURNED: usize = 8;
/// How many moves a parameter's address is followed through.
const LONGEST_ALIAS: usize = 8;

/// One source: a word of a parameter, or any of a run of them.
#[derive(Clone, Copy)]
pub struct Words {
    pub parameter: usize,
    pub offset: i64,
    pub count: u64,
}

#[derive(Default)]
pub struct Parameters {
    pub words: Vec<Words>,
    variables: Vec<Parameter>,
    /// Registers that are set once, to another and an offset. `None` for one that is set otherwise.
    aliases: FxHashMap<Node, Option<(Node, i64)>>,
    /// The variable of each node that is an address of one.
    addresses: FxHashMap<Node, usize>,
    /// Loads through a register: that, the offset, and where the word goes.
    indirect: Vec<(Node, i64, Node)>,
}

#[derive(Default)]
struct Parameter {
    /// Its place among the function's own, and its size.
    own: Option<(usize, u64)>,
    /// What the word at each offset may hold.
    cells: BTreeMap<i64, Node>,
    is_address_taken: bool,
}

impl Parameters {
    pub fn add(&mut self) -> usize {
        self.variables.push(Parameter::default());
        self.variables.len() - 1
    }

    pub fn note_set(&mut self, register: Node, to: Option<(Node, i64)>) {
        self.aliases.entry(register).and_modify(|known| *known = None).or_insert(to);
    }

    fn source(&mut self, words: Words) -> Value {
        if self.words.len() == MOST_WORDS {
            return Value::FOREIGN;
        }
        self.words.push(words);
        Value::based_on(1 << (self.words.len() - 1))
    }

    /// The variable and the offset that a register is sure to point at.
    fn resolve(&self, mut node: Node, mut offset: i64) -> Option<(usize, i64)> {
        for _ in 0..LONGEST_ALIAS {
            if let Some(&variable) = self.addresses.get(&node) {
                return Some((variable, offset));
            }
            let (next, more) = (*self.aliases.get(&node)?)?;
            (node, offset) = (next, offset.checked_add(more)?);
        }
        None
    }
}

impl<'a> Body<'_, '_, 'a> {
    pub(super) fn receive(&mut self, index: usize, it: &Variable<'a>) -> Result<(), Everything> {
        match self.declare(it) {
            Symbol::Parameter(variable) => {
                let bytes = variable_bytes(it).ok_or(Everything)?;
                self.parameters.variables[variable].own = Some((index, bytes));
            }
            Symbol::Register(node) => {
                let value = self.parameters.source(Words { parameter: index, offset: 0, count: 1 });
                self.flow.give(node, value);
            }
            Symbol::Memory(_) => return Err(Everything),
        }
        Ok(())
    }

    pub(super) fn address_of(&mut self, variable: usize) -> Node {
        let node = self.flow.constant(Value::based_on(PRIVATE));
        self.parameters.variables[variable].is_address_taken = true;
        self.parameters.addresses.insert(node, variable);
        node
    }

    fn cell(&mut self, variable: usize, offset: i64) -> Node {
        let Parameter { own, cells, .. } = &mut self.parameters.variables[variable];
        if let Some(&node) = cells.get(&offset) {
            return node;
        }
        let (node, own) = (*cells.entry(offset).or_insert(self.flow.node()), *own);
        if let Some((parameter, _)) = own {
            let value = self.parameters.source(Words { parameter, offset, count: 1 });
            self.flow.give(node, value);
        }
        node
    }

    pub(super) fn load_word(&mut self, base: &'a str, at: i64, to: Node) -> Result<(), Everything> {
        match self.symbol(base)? {
            Symbol::Parameter(variable) if at % 8 == 0 => {
                let cell = self.cell(variable, at);
                self.flow.pass(cell, to, Way::Whole);
            }
            Symbol::Register(node) if self.is_kernel => {
                self.parameters.indirect.push((node, at, to))
            }
            _ => self.flow.give(to, Value::FOREIGN),
        }
        Ok(())
    }

    /// `word` is `None` for anything but a whole one. No store crosses a multiple of its own size.
    pub(super) fn store_at(
        &mut self,
        base: &'a str,
        at: i64,
        word: Option<Node>,
    ) -> Result<(), Everything> {
        let Symbol::Parameter(variable) = self.symbol(base)? else { return Err(Everything) };
        let cell = self.cell(variable, at & !7);
        match word {
            Some(word) => self.flow.pass(word, cell, Way::Whole),
            None => self.flow.give(cell, Value::FOREIGN),
        }
        Ok(())
    }

    /// `operands` are those of a call.
    pub(super) fn call(&mut self, operands: &[Operand<'a>]) -> Result<(), Everything> {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name)] => (*name, &[][..]),
            [Operand::Name(name), Operand::List(arguments)] => (*name, &arguments[..]),
            _ => return Err(Everything),
        };
        // A sandbox reports a failed assertion without reading its text.
        if name == "__assertfail" && !self.functions.is_defined(name) {
            return Ok(());
        }
        let callee = self.functions.summary(name)?;
        let mut passed = Vec::new();
        for &Words { parameter, offset, .. } in &callee.words {
            passed.push(self.word_in(arguments.get(parameter).ok_or(Everything)?, offset)?);
        }
        match results {
            [] => {}
            [result] => {
                for &(offset, value) in &callee.returned {
                    let to = self.word_in(result, offset)?;
                    self.parameters.note_set(to, None);
                    self.flow.give(to, value.without_words());
                    value.words().for_each(|(word, way)| self.flow.pass(passed[word], to, way));
                }
            }
            _ => return Err(Everything),
        }
        self.calls.push((callee, passed));
        Ok(())
    }

    fn word_in(&mut self, operand: &Operand<'a>, offset: i64) -> Result<Node, Everything> {
        match *operand {
            Operand::Name(name) if let Symbol::Parameter(it) = self.symbol(name)? => {
                Ok(self.cell(it, offset))
            }
            Operand::Name(_) | Operand::Literal(_) if offset == 0 => self.value(operand),
            _ => Err(Everything),
        }
    }

    /// Of a result, each with its offset.
    pub(super) fn words_of(&self, result: Symbol) -> Vec<(i64, Node)> {
        match result {
            Symbol::Register(node) => vec![(0, node)],
            Symbol::Parameter(variable) => {
                let cells = self.parameters.variables[variable].cells.iter();
                cells.map(|(&offset, &node)| (offset, node)).take(MOST_RETURNED).collect()
            }
            Symbol::Memory(_) => Vec::new(),
        }
    }

    /// Once all of the body has been read.
    pub(super) fn settle_parameters(&mut self) {
        let mut any_word = None;
        for (register, offset, to) in std::mem::take(&mut self.parameters.indirect) {
            let from = match self.parameters.resolve(register, offset) {
                Some((variable, offset)) => self.cell(variable, offset),
                None => *any_word.get_or_insert_with(|| self.any_word()),
            };
            self.flow.pass(from, to, Way::Whole);
        }
        for Parameter { own, cells, is_address_taken } in &self.parameters.variables {
            let is_constant = self.is_kernel && own.is_some();
            for &cell in cells.values() {
                self.flow.give_if_unset(cell, Value::FOREIGN);
                if *is_address_taken && !is_constant {
                    self.flow.give(cell, Value::FOREIGN);
                }
            }
        }
    }

    /// What a kernel gets by indexing an array among its arguments.
    fn any_word(&mut self) -> Node {
        let node = self.flow.node();
        let indexed = self.parameters.variables.iter().filter(|it| it.is_address_taken);
        for (parameter, bytes) in Vec::from_iter(indexed.filter_map(|it| it.own)) {
            let value = self.parameters.source(Words { parameter, offset: 0, count: bytes / 8 });
            self.flow.give(node, value);
        }
        self.flow.give_if_unset(node, Value::FOREIGN);
        node
    }
}

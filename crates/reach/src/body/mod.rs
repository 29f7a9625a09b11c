//! Sums up one function in terms of its own parameters, so that each is read once, however often
//! it is called.

mod instructions;
mod parameters;

use std::rc::Rc;

use gpushare_ptx::tree::{Function, Literal, Operand, Space, Statement, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use self::parameters::Parameters;
pub use self::parameters::Words;
use crate::flow::{Flow, Node};
use crate::module::Functions;
use crate::reach::{Everything, Use};
use crate::value::{PRIVATE, VARIABLES, Value};

/// Of a device function. Each call costs as much.
const MOST_ACCESSES: usize = 128;
/// No count is this large, and no address smaller.
pub const LEAST_ADDRESS: u64 = 1 << 40;

pub struct Summary {
    /// By the index of each source.
    pub words: Vec<Words>,
    /// Each address that may be in global memory, once.
    pub accesses: Vec<(Value, Use)>,
    pub reads_constants: bool,
    /// Words of its first result, each with its offset.
    returned: Vec<(i64, Value)>,
}

#[derive(Clone, Copy)]
enum Symbol {
    Register(Node),
    /// An index among the function's [`Parameters`].
    Parameter(usize),
    Memory(Space),
}

struct Body<'f, 'm, 'a> {
    functions: &'f mut Functions<'m, 'a>,
    is_kernel: bool,
    flow: Flow,
    /// Two registers of one name are taken for one, which only adds to what each may hold.
    registers: FxHashMap<&'a str, Node>,
    /// The `%r` of each `%r<9>`.
    ranges: FxHashSet<&'a str>,
    /// What else is in scope, innermost last.
    declared: FxHashMap<&'a str, Vec<Symbol>>,
    parameters: Parameters,
    accesses: Vec<(Node, Use)>,
    /// Each with what it passes for the callee's words.
    calls: Vec<(Rc<Summary>, Vec<Node>)>,
    reads_constants: bool,
    number: Node,
}

pub fn summarise<'m, 'a>(
    function: &'m Function<'a>,
    functions: &mut Functions<'m, 'a>,
) -> Result<Summary, Everything> {
    let mut flow = Flow::default();
    let mut body = Body {
        functions,
        is_kernel: function.is_kernel,
        number: flow.constant(Value::NUMBER),
        flow,
        registers: FxHashMap::default(),
        ranges: FxHashSet::default(),
        declared: FxHashMap::default(),
        parameters: Parameters::default(),
        accesses: Vec::new(),
        calls: Vec::new(),
        reads_constants: false,
    };
    for (index, parameter) in function.signature.params.iter().enumerate() {
        body.receive(index, parameter)?;
    }
    let results = function.signature.results.iter().map(|it| body.declare(it));
    let result = Vec::from_iter(results).first().copied();
    body.read(function.body.as_deref().ok_or(Everything)?)?;
    body.finish(result)
}

impl<'a> Body<'_, '_, 'a> {
    fn read(&mut self, statements: &[Statement<'a>]) -> Result<(), Everything> {
        let mut names = Vec::new();
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => self.follow(instruction)?,
                Statement::Block(inner) => self.read(inner)?,
                Statement::Variable(range) if range.range.is_some() => {
                    self.ranges.insert(range.name);
                }
                Statement::Variable(variable) => {
                    self.declare(variable);
                    names.push(variable.name);
                }
                _ => {}
            }
        }
        names.into_iter().for_each(|name| _ = self.declared.entry(name).or_default().pop());
        Ok(())
    }

    fn declare(&mut self, variable: &Variable<'a>) -> Symbol {
        let symbol = match variable.space {
            Space::Reg => Symbol::Register(self.register(variable.name)),
            Space::Param => Symbol::Parameter(self.parameters.add()),
            space => Symbol::Memory(space),
        };
        self.declared.entry(variable.name).or_default().push(symbol);
        symbol
    }

    fn register(&mut self, name: &'a str) -> Node {
        *self.registers.entry(name).or_insert_with(|| self.flow.node())
    }

    fn symbol(&mut self, name: &'a str) -> Result<Symbol, Everything> {
        let declared = self.declared.get(name).and_then(|all| all.last().copied());
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        match declared.or_else(|| self.functions.space_of(name).map(Symbol::Memory)) {
            None | Some(Symbol::Register(_)) => Ok(Symbol::Register(self.register(name))),
            Some(_) if stem != name && self.ranges.contains(stem) => Err(Everything),
            Some(symbol) => Ok(symbol),
        }
    }

    /// What a register holds, or a variable's address.
    fn named(&mut self, name: &'a str) -> Result<Node, Everything> {
        Ok(match self.symbol(name)? {
            Symbol::Register(node) => node,
            Symbol::Parameter(index) => self.address_of(index),
            Symbol::Memory(Space::Global) => self.flow.constant(Value::based_on(VARIABLES)),
            Symbol::Memory(space) => {
                self.reads_constants |= space == Space::Const;
                self.flow.constant(Value::based_on(PRIVATE))
            }
        })
    }

    fn value(&mut self, operand: &Operand<'a>) -> Result<Node, Everything> {
        match *operand {
            Operand::Name(name) | Operand::Offset(name, _) => self.named(name),
            Operand::Literal(Literal::Integer(bits) | Literal::Double(bits))
                if bits.cast_signed().unsigned_abs() < LEAST_ADDRESS =>
            {
                Ok(self.number)
            }
            Operand::Not(_) => Ok(self.number),
            _ => Ok(self.flow.constant(Value::FOREIGN)),
        }
    }

    fn finish(mut self, result: Option<Symbol>) -> Result<Summary, Everything> {
        self.settle_parameters();
        // Such as `%clock64`.
        self.registers.values().for_each(|&node| self.flow.give_if_unset(node, Value::NUMBER));
        let returned = result.map_or_else(Vec::new, |result| self.words_of(result));
        let values = self.flow.solve();

        let own = self.accesses.iter().map(|&(node, used)| (values[node], used));
        let mut accesses = FxHashSet::from_iter(own);
        for (callee, passed) in &self.calls {
            self.reads_constants |= callee.reads_constants;
            accesses.extend(callee.accesses.iter().map(|&(address, used)| {
                let parts = address.words().map(|(word, way)| values[passed[word]].entering(way));
                (parts.fold(address.without_words(), Value::or), used)
            }));
        }
        let is_lost = |&(it, _): &(Value, Use)| it.bases == 0 || it.is_foreign && it.is_loose;
        if accesses.iter().any(is_lost) || !self.is_kernel && accesses.len() > MOST_ACCESSES {
            return Err(Everything);
        }
        Ok(Summary {
            words: self.parameters.words,
            accesses: accesses.into_iter().collect(),
            reads_constants: self.reads_constants,
            returned: returned.into_iter().map(|(offset, node)| (offset, values[node])).collect(),
        })
    }
}

//! A compiled module, before and after its variables have addresses.

use std::sync::Arc;

use gpushare_ptx::{Error, Target};
use rustc_hash::FxHashMap;

use crate::bank::Bank;
use crate::code::{Code, Constant, LANES, Row};
use crate::junk::Junk;
use crate::{Execution, Launch, LaunchError, Machine, Unsupported, compile};

/// A decoded module. Clones share it.
#[derive(Clone)]
pub struct Program(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub version: (u32, u32),
    pub target: Target,
    pub code: Code,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub params: Vec<Param>,
    pub param_bytes: usize,
    pub static_shared_bytes: usize,
    /// Its own local arrays, for each thread.
    pub local_bytes: usize,
    /// From `.maxntid`.
    pub max_threads: Option<u32>,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// Why it cannot be launched.
    pub refusal: Option<Unsupported>,
    /// Why it would fault, if it came to a function that only a pointer leads to.
    pub possible_refusal: Option<Unsupported>,
    /// The most of the host's memory that a thread's registers and stack take, unless it recurs.
    pub thread_bytes: usize,
    pub(crate) function: usize,
    pub(crate) shared: SharedLayout,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedLayout {
    /// By the module's number for each variable that the kernel can reach.
    pub addresses: FxHashMap<usize, u64>,
    /// What lies before the dynamic part.
    pub fixed_bytes: usize,
}

/// Where a kernel's parameter lies in [`Launch::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    pub offset: usize,
    pub size: usize,
}

/// A `.global` or `.const` variable, for which the caller finds device memory.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub size: usize,
    pub align: usize,
    pub constant: bool,
    pub managed: bool,
    pub(crate) initial: Initial,
    /// Its address in the `.const` space.
    pub(crate) bank_offset: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Initial {
    pub bytes: Vec<u8>,
    pub addresses: Vec<Relocation>,
}

/// Bytes of an initial value that come from an address.
#[derive(Clone, Debug)]
pub(crate) struct Relocation {
    pub at: usize,
    pub size: usize,
    pub address: Constant,
    pub mask: u64,
}

/// A program whose variables have been placed. Clones share it.
#[derive(Clone)]
pub struct Module {
    program: Program,
    addresses: Arc<[u64]>,
    pub(crate) constants: Arc<[Row]>,
    pub(crate) bank: Arc<Bank>,
}

impl Program {
    /// Fails only for invalid PTX. What is valid but unsupported becomes a [`Kernel::refusal`].
    pub fn compile(text: &str) -> Result<Self, Error> {
        Self::decode(text, Code::default())
    }

    /// For judging code that must be safe whatever `ptxas` and the hardware make of it. It runs
    /// more slowly, and assumes the worst:
    ///
    /// - An undefined register reads differently at each use, also after a move or a call.
    /// - A shuffle takes junk from a lane that has no part in it.
    /// - Registers, local and shared memory start with junk that depends on `seed`.
    /// - A local access outside every variable faults, since spills and return addresses lie there.
    pub fn compile_strict(text: &str, seed: u64) -> Result<Self, Error> {
        Self::decode(text, Code { strict: true, junk: Junk::seeded(seed), ..Code::default() })
    }

    fn decode(text: &str, empty: Code) -> Result<Self, Error> {
        Ok(Self(Arc::new(compile::module(&gpushare_ptx::parse(text)?, empty)?)))
    }

    /// The ISA's major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.0.version
    }

    pub fn target(&self) -> Target {
        self.0.target
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.0.kernels
    }

    /// An index into [`Self::kernels`].
    pub fn kernel(&self, name: &str) -> Option<usize> {
        self.kernels().iter().position(|kernel| kernel.name == name)
    }

    pub fn variables(&self) -> &[Variable] {
        &self.0.variables
    }

    /// Takes the device address of each of [`Self::variables`], and panics if the counts differ.
    pub fn link(&self, addresses: &[u64]) -> Module {
        assert_eq!(addresses.len(), self.variables().len(), "each variable needs one address");
        let constants = self.0.code.constants.iter();
        let constants = constants.map(|constant| [constant.resolve(addresses); LANES]).collect();
        let bank = Arc::new(Bank::new(self.variables(), addresses));
        Module { program: self.clone(), addresses: addresses.into(), constants, bank }
    }
}

impl Module {
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The first bytes of a variable's initial value. The rest are zero.
    pub fn initial_bytes(&self, variable: usize) -> Vec<u8> {
        let initial = &self.program.variables()[variable].initial;
        let mut bytes = initial.bytes.clone();
        for &Relocation { at, size, address, mask } in &initial.addresses {
            let value =
                (address.resolve(&self.addresses) & mask).unbounded_shr(mask.trailing_zeros());
            bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        bytes
    }

    /// Checks a launch of one of [`Program::kernels`], and runs none of it yet.
    pub fn launch(
        &self,
        kernel: usize,
        launch: Launch,
        machine: &Machine,
    ) -> Result<Execution, LaunchError> {
        Execution::new(self.clone(), kernel, launch, *machine)
    }
}

//! What a loader must know of a module, read from the very text that the verifier has passed, and
//! held to the broker's limits. This runs in the child.

use std::collections::{HashMap, HashSet};

use gpushare_channel::limits::{MOST_LOCAL_BYTES, MOST_PARAMETERS};
use gpushare_cuda_abi::driver::*;
use gpushare_fence::{Globals, Mode, element_bytes, variable_bytes};
use gpushare_fence_abi::{Constants, FORMAT_PREFIX, FORMAT_ROOM, RESERVED_PREFIX};
use gpushare_fence_proven::{Failure, Outcome, Proven};
use gpushare_ptx::tree::{
    Function, Initializer, Item, Linkage, Literal, Space, Statement, Variable,
};
use serde::{Deserialize, Serialize};

use super::{limits, lines};
use crate::refusal::Refusal;

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub version: (u32, u32),
    /// Such as `sm_90a`.
    pub target: String,
    pub kernels: Vec<Entry>,
    pub globals: Globals,
    pub constants: Vec<String>,
    pub formats: Vec<Format>,
    /// Of the global and constant variables that the text declares.
    pub declared_bytes: u64,
    /// It makes generic pointers to constants, which it could keep in memory.
    pub is_tied: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub refusal: Option<String>,
    /// The offset and size of each.
    pub parameters: Vec<(u32, u32)>,
    /// The bytes of a [`gpushare_reach::Reach`].
    pub reach: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Format {
    pub variable: String,
    /// Without its NUL.
    pub text: Vec<u8>,
}

/// The line for each kernel that is proven, but past a limit.
type Excesses = HashMap<String, String>;

/// Also gives the text to compile. Every kernel in it is proven and within the limits.
pub fn fence(ptx: &str, mode: Mode) -> Result<(Survey, String), Refusal> {
    let attempt = |dropped: &Excesses| {
        let names = Vec::from_iter(dropped.keys().map(String::as_str));
        let proven = Proven::for_a_sandbox(ptx, mode, &names).map_err(refused)?;
        let Proven { ptx: text, kernels, globals } = proven;
        let (survey, excesses) = Survey::of(&text, kernels, globals, dropped)?;
        Ok::<_, Refusal>((survey, text, excesses))
    };
    let (mut survey, mut text, mut excesses) = attempt(&Excesses::new())?;
    if !excesses.is_empty() {
        drop((survey, text));
        (survey, text, excesses) = attempt(&excesses)?;
    }
    if !excesses.is_empty() {
        return Err(lines::our_fault("a kernel stayed"));
    }
    survey.is_tied |= ptx.contains("cvta.const");
    survey.note_reach(ptx)?;
    Ok((survey, text))
}

fn refused(failure: Failure) -> Refusal {
    let cause = match failure {
        Failure::Refused(error) => format!("in its PTX, at {error}"),
        Failure::Unproven(Some(flaw)) => format!("the verifier rejects it: {}", flaw.message),
        Failure::Unproven(None) => return lines::our_fault("a kernel is not proven"),
    };
    lines::module(CUDA_ERROR_INVALID_PTX, cause, lines::CHECK_THE_TEXT)
}

impl Survey {
    fn of(
        text: &str,
        outcomes: Vec<(String, Outcome)>,
        globals: Globals,
        dropped: &Excesses,
    ) -> Result<(Self, Excesses), Refusal> {
        if text.len() as u64 > limits::FENCED_BYTES {
            return Err(lines::too_large("its fenced PTX", limits::FENCED_BYTES));
        }
        if outcomes.len() > limits::KERNELS {
            return Err(lines::too_much(format_args!("it has over {} kernels", limits::KERNELS)));
        }
        let module = gpushare_ptx::parse(text).map_err(lines::our_fault)?;
        let (version, target) = (module.version, module.target.to_string());
        let mut survey = Self { version, target, globals, ..Self::default() };
        let (mut outer, mut inner, mut bodies) = (Vec::new(), Vec::new(), HashMap::new());
        for item in &module.items {
            match item {
                Item::Variable(variable) => outer.push(variable),
                Item::Function(function @ Function { body: Some(body), .. }) => {
                    inner.extend(variables(body));
                    bodies
                        .extend(function.is_kernel.then_some((function.signature.name, function)));
                }
                _ => {}
            }
        }
        survey.declared_bytes = declared_bytes(outer.iter().copied().chain(inner))?;
        outer.iter().try_for_each(|variable| survey.list(variable))?;
        survey.check_globals(&outer)?;
        let constants = HashSet::from_iter(survey.constants.iter().map(String::as_str));
        let mut values = outer.iter().filter_map(|variable| variable.initializer.as_ref());
        survey.is_tied = values.any(|value| points_at(value, &constants));

        let mut excesses = Excesses::new();
        for (name, outcome) in outcomes {
            let found = match outcome {
                Outcome::Fenced => {
                    let kernel =
                        bodies.get(&*name).ok_or_else(|| lines::our_fault("a kernel is lost"))?;
                    fit(kernel).inspect_err(|line| _ = excesses.insert(name.clone(), line.clone()))
                }
                _ if dropped.contains_key(&name) => Err(dropped[&name].clone()),
                Outcome::Refused(cause) | Outcome::Unproven(cause) => {
                    let mend =
                        lines::mend(&cause).unwrap_or("do without that, or use isolation Process");
                    Err(lines::kernel(&name, format_args!("in its PTX, at {cause}"), mend))
                }
            };
            let refusal = found.as_ref().err().cloned();
            let parameters = found.unwrap_or_default();
            survey.kernels.push(Entry { name, refusal, parameters, reach: Vec::new() });
        }
        Ok((survey, excesses))
    }

    /// From the tenant's own text, since the fence's masks hide where a pointer comes from.
    fn note_reach(&mut self, ptx: &str) -> Result<(), Refusal> {
        let module = gpushare_ptx::parse(ptx).map_err(lines::our_fault)?;
        let mut all = HashMap::<_, _>::from_iter(gpushare_reach::analyse(&module));
        for Entry { name, reach, .. } in &mut self.kernels {
            *reach = all.remove(name.as_str()).map(|it| it.into_bytes()).unwrap_or_default();
        }
        Ok(())
    }

    /// What kernels reach is only advice, so no module is refused for the room that it takes.
    pub fn cut_to_fit(mut self) -> Self {
        if serde_json::to_vec(&self).is_ok_and(|it| it.len() as u64 + 16 >= limits::SURVEY_BYTES) {
            self.kernels.iter_mut().for_each(|kernel| kernel.reach.clear());
        }
        self
    }

    fn list(&mut self, variable: &Variable) -> Result<(), Refusal> {
        let name = variable.name;
        if name.starts_with(FORMAT_PREFIX) {
            let text =
                format_text(variable).ok_or_else(|| lines::our_fault("a format has no room"))?;
            self.formats.push(Format { variable: name.into(), text });
        } else if variable.space == Space::Const && !name.contains(RESERVED_PREFIX) {
            self.constants.push(name.into());
        }
        Ok(())
    }

    /// The verifier does not judge the rewriter's manifest, and the broker writes where that says.
    fn check_globals(&self, declared: &[&Variable]) -> Result<(), Refusal> {
        let Globals { bytes, variables, patches, .. } = &self.globals;
        let templates = variables.iter().filter(|variable| variable.has_template);
        if templates.clone().count() + patches.len() + self.formats.len() > limits::COPIES {
            let what = "initial values, pointers in them, and formats";
            return Err(lines::too_much(format_args!("it has over {} {what}", limits::COPIES)));
        }
        let sizes = |space| {
            let own = declared
                .iter()
                .filter(|it| it.space == space && !it.name.contains(RESERVED_PREFIX));
            HashMap::<_, _>::from_iter(own.filter_map(|it| Some((it.name, variable_bytes(it)?))))
        };
        let (sources, mut holders) = (sizes(Space::Global), sizes(Space::Const));
        holders.extend(variables.iter().map(|variable| (&*variable.name, variable.bytes)));
        let fits = |at: u64, length, room| at.checked_add(length).is_some_and(|end| end <= room);
        let is_sound = variables.iter().all(|it| fits(it.offset, it.bytes, *bytes))
            && templates.into_iter().all(|it| sources.get(&*it.name) == Some(&it.bytes))
            && patches.iter().all(|patch| {
                let room = holders.get(&*patch.variable);
                patch.bytes.start < patch.bytes.end
                    && patch.bytes.end <= 8
                    && room.is_some_and(|&room| fits(patch.at, patch.bytes.len() as u64, room))
            });
        is_sound.then_some(()).ok_or_else(|| lines::our_fault("a variable is out of place"))
    }
}

/// What the driver will allocate for these, which must be nothing but plain memory.
fn declared_bytes<'t>(all: impl Iterator<Item = &'t Variable<'t>>) -> Result<u64, Refusal> {
    let refuse = |cause, mend| Err(lines::module(CUDA_ERROR_NOT_SUPPORTED, cause, mend));
    let (mut global, mut constant) = (0, 0);
    for variable in all {
        let (name, is_extern) = (variable.name, variable.linkage == Linkage::Extern);
        let total = match variable.space {
            Space::Global => &mut global,
            Space::Const => &mut constant,
            _ => continue,
        };
        if is_extern {
            return refuse(format!("{name} is defined in another module"), lines::ONE_MODULE);
        }
        let is_plain = variable.attributes.is_empty() && variable.range.is_none();
        match place(variable, total) {
            Some(_) if is_plain => {}
            _ => return refuse(format!("{name} is not a plain variable"), lines::CHECK_THE_TEXT),
        }
    }
    if constant > limits::CONSTANT_BYTES {
        let most = limits::CONSTANT_BYTES - Constants::BYTES as u64;
        let cause = format!("its __constant__ variables take over {most} bytes");
        return refuse(cause, "make the largest a __device__ variable");
    }
    if global > limits::INITIAL_BYTES {
        let most = limits::INITIAL_BYTES >> 20;
        let cause = format!("its variables with initial values take over {most} MiB");
        return refuse(cause, "leave large ones without a value, and fill them with a copy");
    }
    Ok(global + constant)
}

/// A kernel's parameters, or the line that says which limit it is past.
fn fit(kernel: &Function) -> Result<Vec<(u32, u32)>, String> {
    let name = kernel.signature.name;
    let mut local = 0;
    for variable in variables(kernel.body.as_deref().unwrap_or_default()) {
        if variable.space == Space::Local && place(variable, &mut local).is_none() {
            local = u64::MAX;
        }
    }
    if local > MOST_LOCAL_BYTES.into() {
        return Err(lines::too_local(name, local));
    }
    let mut end = 0;
    let parameters = kernel.signature.params.iter().enumerate().map(|(index, parameter)| {
        let cause = match place(parameter, &mut end) {
            _ if parameter.space != Space::Param || parameter.range.is_some() => "is not plain",
            None => "has no known size, as a texture has none",
            _ if alignment(parameter) > limits::PARAMETER_ALIGN => "is aligned to over 16 bytes",
            _ if end > limits::PARAMETER_BYTES || index >= MOST_PARAMETERS => "is one too many",
            Some(offset) => return Ok((offset as u32, (end - offset) as u32)),
        };
        let cause = format_args!("its parameter {} {cause}", index + 1);
        Err(lines::kernel(name, cause, "pass a pointer to device memory instead"))
    });
    parameters.collect()
}

/// As ptxas has it: a declaration can raise an element's alignment, but not lower it.
fn alignment(variable: &Variable) -> u64 {
    variable.align.max(element_bytes(variable)).unwrap_or(1)
}

/// Lays a variable out at or after `end`, moves that past it, and gives its offset.
fn place(variable: &Variable, end: &mut u64) -> Option<u64> {
    let offset = end.checked_next_multiple_of(alignment(variable))?;
    *end = offset.checked_add(variable_bytes(variable)?)?;
    Some(offset)
}

/// The parser bounds the depth.
fn variables<'t>(statements: &'t [Statement<'t>]) -> Vec<&'t Variable<'t>> {
    let declared = statements.iter().flat_map(|statement| match statement {
        Statement::Variable(variable) => vec![&**variable],
        Statement::Block(inner) => variables(inner),
        _ => Vec::new(),
    });
    declared.collect()
}

fn points_at(value: &Initializer, names: &HashSet<&str>) -> bool {
    match value {
        Initializer::Address { name, .. } => names.contains(name),
        Initializer::List(all) => all.iter().any(|inner| points_at(inner, names)),
        Initializer::Literal(_) | Initializer::Field { .. } => false,
    }
}

/// `None` unless the variable has room for the marks of a tray.
fn format_text(variable: &Variable) -> Option<Vec<u8>> {
    let Some(Initializer::List(all)) = &variable.initializer else { return None };
    let text = Vec::from_iter(all.iter().map_while(|value| match value {
        &Initializer::Literal(Literal::Integer(byte @ 1..256)) => Some(byte as u8),
        _ => None,
    }));
    (variable_bytes(variable)? > (text.len() + FORMAT_ROOM) as u64).then_some(text)
}

#[cfg(test)]
mod tests;

//! Five programs in the shapes of GrCUDA's (CF '25). Each copies its inputs in and its results out.

use clap::ValueEnum;

use super::kernels::Kernels;
use super::program::Part::{Tile, Whole};
use super::program::{Buffer, Program, Writer};

const PARTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// The sum of the differences of two vectors' squares
    Squares,
    /// Prices of options, in independent batches
    BlackScholes,
    /// Two classifiers that vote, one of them on standardised data
    Ensemble,
    /// Conjugate gradient, on a dense matrix
    Gradient,
    /// A product of matrices, in blocks
    Product,
}

impl Workload {
    pub fn program(self, kernels: &mut Kernels) -> Program {
        Writer::write(kernels, |writer| match self {
            Self::Squares => squares(writer),
            Self::BlackScholes => black_scholes(writer),
            Self::Ensemble => ensemble(writer),
            Self::Gradient => gradient(writer),
            Self::Product => product(writer),
        })
    }
}

fn squares(gpu: &mut Writer) {
    const LENGTH: u64 = 32 << 20;
    for part in 0..PARTS {
        gpu.part = Tile(part, 0);
        let [x, y] = [(); 2].map(|()| {
            let (vector, squared) = (gpu.input(LENGTH), gpu.floats(LENGTH));
            gpu.launch("square", LENGTH, &[vector, squared], &[]);
            squared
        });
        let sum = gpu.zeroes(1);
        gpu.launch("difference", LENGTH, &[x, y, sum], &[]);
        gpu.output(sum);
    }
}

fn black_scholes(gpu: &mut Writer) {
    const OPTIONS: u64 = 32 << 20;
    for batch in 0..24 {
        gpu.part = Tile(batch, 0);
        let (stocks, prices) = (gpu.input(OPTIONS), gpu.floats(OPTIONS));
        gpu.launch("black_scholes", OPTIONS, &[stocks, prices], &[]);
        gpu.output(prices);
    }
}

fn ensemble(gpu: &mut Writer) {
    const ROWS: u64 = 1 << 16;
    const FEATURES: u64 = 1024;
    const CLASSES: u64 = 16;
    let classify = |gpu: &mut Writer, rows: Buffer, weights: Buffer| {
        let scores = gpu.floats(ROWS * CLASSES);
        gpu.launch("multiply", ROWS * CLASSES, &[rows, weights, scores], &[FEATURES, CLASSES]);
        gpu.launch("softmax", ROWS * CLASSES, &[scores], &[]);
        scores
    };
    let [bayes, ridge] = [(); 2].map(|()| gpu.input(FEATURES * CLASSES));
    let parts: [_; PARTS] = std::array::from_fn(|part| {
        gpu.part = Tile(part, 0);
        let (rows, sums) = (gpu.input(ROWS * FEATURES), gpu.zeroes(2 * FEATURES));
        gpu.launch("moments", ROWS * FEATURES / 64, &[rows, sums], &[FEATURES]);
        (rows, sums, classify(gpu, rows, bayes))
    });
    gpu.part = Whole;
    let total = gpu.zeroes(2 * FEATURES);
    for (_, sums, _) in parts {
        gpu.launch("accumulate", 2 * FEATURES, &[sums, total], &[]);
    }
    for (part, (rows, _, first)) in parts.into_iter().enumerate() {
        gpu.part = Tile(part, 0);
        let (standard, labels) = (gpu.floats(ROWS * FEATURES), gpu.floats(ROWS));
        let counts = [FEATURES, ROWS * PARTS as u64];
        gpu.launch("standardise", ROWS * FEATURES, &[rows, total, standard], &counts);
        let second = classify(gpu, standard, ridge);
        gpu.launch("vote", ROWS * CLASSES, &[first, second, labels], &[]);
        gpu.output(labels);
    }
}

fn gradient(gpu: &mut Writer) {
    const ORDER: u64 = 48 << 10;
    const ROWS: u64 = ORDER / PARTS as u64;
    const ITERATIONS: usize = 50;
    let dot = |gpu: &mut Writer, x, y, sum| {
        gpu.clear(sum);
        gpu.launch("dot", ORDER, &[x, y, sum], &[]);
    };
    let (residual, solution) = (gpu.input(ORDER), gpu.zeroes(ORDER));
    let [direction, image] = [ORDER; 2].map(|floats| gpu.floats(floats));
    let [mut norm, mut next_norm, curvature] = [1; 3].map(|floats| gpu.floats(floats));
    gpu.copy(residual, direction);
    dot(gpu, residual, residual, norm);
    let blocks: [_; PARTS] = std::array::from_fn(|_| (gpu.input(ROWS * ORDER), gpu.floats(ROWS)));
    for _ in 0..ITERATIONS {
        for (part, (rows, piece)) in blocks.into_iter().enumerate() {
            gpu.part = Tile(part, 0);
            gpu.launch("multiply_vector", 32 * ROWS, &[rows, direction, piece], &[ORDER]);
        }
        gpu.part = Whole;
        blocks.iter().for_each(|&(_, piece)| gpu.copy(piece, image));
        dot(gpu, direction, image, curvature);
        gpu.launch("step", ORDER, &[solution, solution, direction, norm, curvature], &[1]);
        gpu.launch("step", ORDER, &[residual, residual, image, norm, curvature], &[-1i64 as u64]);
        dot(gpu, residual, residual, next_norm);
        gpu.launch("step", ORDER, &[direction, residual, direction, next_norm, norm], &[1]);
        (norm, next_norm) = (next_norm, norm);
    }
    gpu.output(solution);
}

/// Each block is launched as soon as its two panels have been sent.
fn product(gpu: &mut Writer) {
    const ORDER: u64 = 16 << 10;
    const PANELS: usize = 4;
    const SIDE: u64 = ORDER / PANELS as u64;
    let (mut rows, mut columns) = (Vec::new(), Vec::new());
    for last in 0..PANELS {
        rows.push(gpu.input(SIDE * ORDER));
        columns.push(gpu.input(ORDER * SIDE));
        for (row, column) in (0..last).map(|it| (last, it)).chain((0..=last).map(|it| (it, last))) {
            gpu.part = Tile(row, column);
            let block = gpu.floats(SIDE * SIDE);
            gpu.launch(
                "multiply",
                SIDE * SIDE,
                &[rows[row], columns[column], block],
                &[ORDER, SIDE],
            );
            gpu.output(block);
        }
    }
}

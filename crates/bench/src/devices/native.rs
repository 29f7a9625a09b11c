//! Three of the kernels as plain loops, on one core.

const SIDE: usize = 256;
/// In each input and result. Each kernel has a thread for each.
pub const FLOATS: u64 = (SIDE * SIDE) as u64;

pub struct Case {
    pub name: &'static str,
    pub inputs: usize,
    pub counts: &'static [u64],
    pub in_rust: fn(&[Vec<f32>; 2], &mut [f32]),
}

pub const CASES: [Case; 3] = [
    Case { name: "square", inputs: 1, counts: &[], in_rust: square },
    Case { name: "black_scholes", inputs: 1, counts: &[], in_rust: black_scholes },
    Case { name: "multiply", inputs: 2, counts: &[SIDE as u64; 2], in_rust: multiply },
];

fn square([x, _]: &[Vec<f32>; 2], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x * x);
}

fn black_scholes([stocks, _]: &[Vec<f32>; 2], prices: &mut [f32]) {
    let (strike, rate, volatility) = (60.0, 0.08f32, 0.3);
    let normal = |d: f32| {
        let k = 1.0 / (1.0 + 0.231_641_9 * d.abs());
        let terms = [1.330_274_5, -1.821_256, 1.781_477_9, -0.356_563_78, 0.319_381_54];
        let series = terms.into_iter().fold(0.0, |sum, term| (sum + term) * k);
        let tail = series * (-d * d / 2.0).exp() / std::f32::consts::TAU.sqrt();
        if d > 0.0 { 1.0 - tail } else { tail }
    };
    for (price, stock) in prices.iter_mut().zip(stocks) {
        let d = ((stock / strike).ln() + rate + volatility * volatility / 2.0) / volatility;
        *price = stock * normal(d) - strike * (-rate).exp() * normal(d - volatility);
    }
}

fn multiply([a, b]: &[Vec<f32>; 2], c: &mut [f32]) {
    for (row, sums) in a.chunks(SIDE).zip(c.chunks_mut(SIDE)) {
        sums.fill(0.0);
        for (factor, other) in row.iter().zip(b.chunks(SIDE)) {
            sums.iter_mut().zip(other).for_each(|(sum, it)| *sum += factor * it);
        }
    }
}

//! The decimal digits of a binary fraction: exact, rounded, or as few as identify it.

use num_bigint::BigUint;

/// `0.DIGITS` times ten to the power of `point`, without trailing zeros.
#[derive(Clone, Debug, Default)]
pub struct Decimal {
    digits: Vec<u8>,
    point: i64,
}

impl Decimal {
    /// `mantissa` times two to the power of `exponent`.
    pub fn exact(mantissa: &BigUint, exponent: i64) -> Self {
        let places = exponent.min(0).unsigned_abs() as u32;
        let scaled = (mantissa << exponent.max(0)) * BigUint::from(5u8).pow(places);
        let digits = scaled.to_radix_be(10);
        Self { point: digits.len() as i64 - i64::from(places), digits }.trimmed()
    }

    /// The fewest digits that round back to the same `precision` bits.
    pub fn shortest(mantissa: &BigUint, exponent: i64, precision: u64) -> Self {
        let exact = Self::exact(mantissa, exponent);
        if exact.digits.is_empty() {
            return exact;
        }
        // With one bit more than the precision, the lowest bit is half a unit in the last place.
        let shift = (precision + 1).saturating_sub(mantissa.bits());
        let (mantissa, exponent) = (mantissa << shift, exponent - shift as i64);
        let lower = Self::exact(&(&mantissa - 1u8), exponent);
        let upper = Self::exact(&(&mantissa + 1u8), exponent);
        let bounds_round_back = !mantissa.bit(1);
        for (index, &digit) in exact.digits.iter().enumerate() {
            let (below, above, kept) = (lower.at(index as i64), upper.at(index as i64), index + 1);
            let down = below != digit || bounds_round_back && kept == lower.digits.len();
            let up = digit != above
                && (bounds_round_back || digit + 1 < above || kept < upper.digits.len());
            match (down, up) {
                (true, true) => return exact.rounded(kept as i64),
                (false, false) => {}
                _ => return exact.cut(kept, up),
            }
        }
        exact
    }

    /// To `kept` significant digits, with ties to the even one.
    pub fn rounded(self, kept: i64) -> Self {
        let Ok(index) = usize::try_from(kept) else { return Self::default() };
        let tie = self.at(kept) == 5 && index + 1 == self.digits.len();
        let up = if tie { self.at(kept - 1) % 2 == 1 } else { self.at(kept) >= 5 };
        self.cut(index, up)
    }

    fn cut(mut self, kept: usize, up: bool) -> Self {
        if kept >= self.digits.len() {
            return self;
        }
        self.digits.truncate(kept);
        if up {
            while self.digits.pop_if(|digit| *digit == 9).is_some() {}
            match self.digits.last_mut() {
                Some(digit) => *digit += 1,
                None => (self.digits, self.point) = (vec![1], self.point + 1),
            }
        }
        self.trimmed()
    }

    fn trimmed(mut self) -> Self {
        while self.digits.pop_if(|digit| *digit == 0).is_some() {}
        if self.digits.is_empty() { Self::default() } else { self }
    }

    fn at(&self, index: i64) -> u8 {
        usize::try_from(index).ok().and_then(|index| self.digits.get(index)).copied().unwrap_or(0)
    }

    fn run(&self, indexes: std::ops::Range<i64>) -> String {
        indexes.map(|index| char::from(b'0' + self.at(index))).collect()
    }

    pub fn significant(&self) -> i64 {
        self.digits.len() as i64
    }

    /// The number of digits before the point, negative for zeros after it.
    pub fn point(&self) -> i64 {
        self.point
    }

    /// Such as `12.50`, with at least `places` digits after the point.
    pub fn fixed(&self, places: i64) -> String {
        let whole = if self.point > 0 { self.run(0..self.point) } else { "0".into() };
        let fraction = self.run(self.point..(self.point + places).max(self.significant()));
        if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }
    }

    /// Such as `1.25e+01`, with at least `places` digits after the point.
    pub fn scientific(&self, places: i64) -> String {
        let fraction = self.run(1..(1 + places).max(self.significant()));
        let point = if fraction.is_empty() { "" } else { "." };
        let exponent = if self.digits.is_empty() { 0 } else { self.point - 1 };
        format!("{}{point}{fraction}e{exponent:+03}", self.at(0))
    }
}

//! Numbers as Go's `big.Float` has them: binary, with a precision that each value carries.
//!
//! A literal has 512 bits, a count 64, and what came through a machine float 53. The precision
//! shows, since `1 / 3` prints as many digits as it takes to tell it from its neighbours.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use num_bigint::{BigInt, Sign};
use num_traits::{Float, Signed, ToPrimitive, Zero};

use super::decimal::Decimal;
use crate::error::Problem;

const LITERAL_BITS: u16 = 512;
const COUNT_BITS: u16 = 64;
const FLOAT_BITS: u16 = 53;
/// Magnitudes lie between two to the power of plus and minus this.
const WIDEST_EXPONENT: i64 = 4096;

#[derive(Clone, Debug)]
pub struct Number {
    form: Form,
    precision: u16,
}

#[derive(Clone, Debug)]
enum Form {
    Small(i64),
    /// An odd mantissa and the power of two that multiplies it.
    Binary(Rc<(BigInt, i64)>),
    /// An infinity or a negative zero.
    Special(f64),
}

impl From<i64> for Number {
    fn from(count: i64) -> Self {
        Self { form: Form::Small(count), precision: COUNT_BITS }
    }
}

impl Number {
    /// Reads decimal digits with an optional sign, point and exponent, or `Inf`.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = || Problem::invalid(format!("`{text}` is not a number"));
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let magnitude = if matches!(unsigned, "Inf" | "inf") {
            Self::special(f64::INFINITY, LITERAL_BITS)?
        } else {
            let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let digits = format!("{whole}{fraction}");
            if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(invalid());
            }
            let exponent = i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
            Self::from_digits(&digits, exponent - fraction.len() as i64)?
        };
        Ok(if text.starts_with('-') { magnitude.negated() } else { magnitude })
    }

    fn from_digits(digits: &str, exponent: i64) -> Result<Self, Problem> {
        if exponent == 0
            && let Ok(small) = digits.parse()
        {
            return Ok(Self { form: Form::Small(small), precision: LITERAL_BITS });
        } else if exponent.abs().max(digits.len() as i64) > WIDEST_EXPONENT {
            return Err(out_of_range());
        }
        let digits = digits.parse::<BigInt>().unwrap_or_default();
        let scale = BigInt::from(10).pow(exponent.unsigned_abs() as u32);
        match exponent {
            0.. => Self::rounded(digits * scale, 0, LITERAL_BITS),
            _ => Self::quotient(digits, &scale, 0, LITERAL_BITS),
        }
    }

    pub fn from_float(float: f64) -> Result<Self, Problem> {
        if float == 0.0 || !float.is_finite() {
            return Self::special(float, FLOAT_BITS);
        }
        let (mantissa, exponent, sign) = float.integer_decode();
        Self::rounded(BigInt::from(mantissa) * sign, exponent.into(), FLOAT_BITS)
    }

    pub fn from_integer(integer: BigInt) -> Result<Self, Problem> {
        let precision = integer.bits().clamp(COUNT_BITS.into(), WIDEST_EXPONENT as u64);
        Self::rounded(integer, 0, precision as u16)
    }

    /// A zero or an infinity.
    fn special(float: f64, precision: u16) -> Result<Self, Problem> {
        let form = match float {
            _ if float.is_nan() => return Err(Problem::invalid("the result is not a number")),
            0.0 if float.is_sign_positive() => Form::Small(0),
            _ => Form::Special(float),
        };
        Ok(Self { form, precision })
    }

    /// The nearest number of `precision` bits, with ties to the even one.
    fn rounded(mantissa: BigInt, mut exponent: i64, precision: u16) -> Result<Self, Problem> {
        let (sign, mut bits) = mantissa.into_parts();
        let Some(zeros) = bits.trailing_zeros() else { return Self::special(0.0, precision) };
        let excess = bits.bits().saturating_sub(precision.into());
        if excess > zeros {
            let up = bits.bit(excess - 1) && (zeros < excess - 1 || bits.bit(excess));
            bits = (bits >> excess) + u8::from(up);
            exponent += excess as i64;
        }
        let zeros = bits.trailing_zeros().unwrap_or(0);
        let (mantissa, exponent) =
            (BigInt::from_biguint(sign, bits >> zeros), exponent + zeros as i64);
        let magnitude = mantissa.bits() as i64 + exponent;
        if magnitude.abs() > WIDEST_EXPONENT {
            return Err(out_of_range());
        }
        let small = (exponent >= 0 && magnitude <= 64).then(|| (&mantissa << exponent).to_i64());
        let form = small
            .flatten()
            .map_or_else(|| Form::Binary(Rc::new((mantissa, exponent))), Form::Small);
        Ok(Self { form, precision })
    }

    fn quotient(
        dividend: BigInt,
        divisor: &BigInt,
        exponent: i64,
        precision: u16,
    ) -> Result<Self, Problem> {
        let shift = divisor.bits() + u64::from(precision) + 2;
        let dividend = dividend << shift;
        let (quotient, remainder) = (&dividend / divisor, &dividend % divisor);
        // One more bit records whether anything was left, which decides a tie.
        let sticky = if remainder.is_zero() { BigInt::zero() } else { quotient.signum() };
        Self::rounded(quotient * 2 + sticky, exponent - shift as i64 - 1, precision)
    }

    /// The mantissa and exponent of a finite number.
    fn parts(&self) -> (BigInt, i64) {
        match &self.form {
            Form::Small(small) => (BigInt::from(*small), 0),
            Form::Binary(parts) => (**parts).clone(),
            Form::Special(_) => (BigInt::zero(), 0),
        }
    }

    /// Both mantissas, scaled to one exponent.
    fn aligned(&self, other: &Self) -> (BigInt, BigInt, i64) {
        let ((left, left_exponent), (right, right_exponent)) = (self.parts(), other.parts());
        let exponent = left_exponent.min(right_exponent);
        (left << (left_exponent - exponent), right << (right_exponent - exponent), exponent)
    }

    /// A zero, a one or an infinity with this number's sign, for which floats give the same rules.
    fn outline(&self) -> f64 {
        match &self.form {
            Form::Small(small) => small.signum() as f64,
            Form::Binary(parts) if parts.0.sign() == Sign::Minus => -1.0,
            Form::Binary(_) => 1.0,
            Form::Special(float) => *float,
        }
    }

    fn is_regular(&self) -> bool {
        self.outline().abs() == 1.0
    }

    pub fn is_infinite(&self) -> bool {
        self.outline().is_infinite()
    }

    /// Whether it has a minus sign, as a negative zero does.
    pub fn is_negative(&self) -> bool {
        self.outline().is_sign_negative()
    }

    /// Whether arithmetic on it is as cheap as on a machine integer.
    pub fn is_small(&self) -> bool {
        !matches!(self.form, Form::Binary(_))
    }

    /// The result of `operation`, if it and both operands are small and need no rounding.
    fn quick(&self, other: &Self, operation: fn(i64, i64) -> Option<i64>) -> Option<Self> {
        let (Form::Small(left), Form::Small(right)) = (&self.form, &other.form) else {
            return None;
        };
        let result =
            operation(*left, *right).filter(|result| result.unsigned_abs() >> FLOAT_BITS == 0)?;
        Some(Self { form: Form::Small(result), precision: self.precision.max(other.precision) })
    }

    pub fn negated(&self) -> Self {
        let (mantissa, exponent) = self.parts();
        let negated = if self.is_regular() {
            Self::rounded(-mantissa, exponent, self.precision)
        } else {
            Self::special(-self.outline(), self.precision)
        };
        negated.unwrap_or_else(|_| self.clone())
    }

    pub fn add(&self, other: &Self) -> Result<Self, Problem> {
        let precision = self.precision.max(other.precision);
        if let Some(sum) = self.quick(other, i64::checked_add) {
            return Ok(sum);
        } else if self.is_infinite()
            || other.is_infinite()
            || !(self.is_regular() || other.is_regular())
        {
            return Self::special(self.outline() + other.outline(), precision);
        }
        let (left, right, exponent) = self.aligned(other);
        Self::rounded(left + right, exponent, precision)
    }

    pub fn subtract(&self, other: &Self) -> Result<Self, Problem> {
        self.quick(other, i64::checked_sub).map_or_else(|| self.add(&other.negated()), Ok)
    }

    /// The product grows in precision to stay exact, up to that of a literal.
    pub fn multiply(&self, other: &Self) -> Result<Self, Problem> {
        let precision = self.precision.max(other.precision);
        if !(self.is_regular() && other.is_regular()) {
            return Self::special(self.outline() * other.outline(), precision);
        } else if let Some(product) = self.quick(other, i64::checked_mul) {
            return Ok(product);
        }
        let product = self.product(other, LITERAL_BITS)?;
        let (mantissa, _) = product.parts();
        let needed = mantissa.bits() - mantissa.trailing_zeros().unwrap_or(0);
        Ok(Self { precision: precision.max(needed as u16), ..product })
    }

    fn product(&self, other: &Self, precision: u16) -> Result<Self, Problem> {
        let ((left, left_exponent), (right, right_exponent)) = (self.parts(), other.parts());
        Self::rounded(left * right, left_exponent + right_exponent, precision)
    }

    pub fn divide(&self, other: &Self) -> Result<Self, Problem> {
        let precision = self.precision.max(other.precision);
        if !(self.is_regular() && other.is_regular()) {
            return Self::special(self.outline() / other.outline(), precision);
        }
        let ((left, left_exponent), (right, right_exponent)) = (self.parts(), other.parts());
        Self::quotient(left, &right, left_exponent - right_exponent, precision)
    }

    /// What is left after dividing and rounding towards zero. Modulo zero changes nothing.
    pub fn remainder(&self, other: &Self) -> Result<Self, Problem> {
        if self.is_infinite() || other.is_infinite() {
            return self.multiply(other);
        } else if !other.is_regular() {
            return Ok(self.clone());
        }
        let precision = self.precision;
        if !self.is_regular() {
            return Self::special(self.outline() - other.outline() * 0.0, precision);
        } else if let Some(remainder) = self.quick(other, i64::checked_rem) {
            return Ok(Self { precision, ..remainder });
        }
        let times = Self::rounded(self.divide(other)?.truncated(), 0, precision)?;
        let (whole, taken, exponent) = self.aligned(&other.product(&times, precision)?);
        Self::rounded(whole - taken, exponent, precision)
    }

    /// The whole part of a finite number.
    pub fn truncated(&self) -> BigInt {
        let (mantissa, exponent) = self.parts();
        let (sign, bits) = mantissa.into_parts();
        BigInt::from_biguint(sign, (bits << exponent.max(0)) >> -exponent.min(0))
    }

    /// The nearest whole number on the side of `direction`.
    pub fn whole(&self, direction: Ordering) -> Result<Self, Problem> {
        if self.is_infinite() {
            return Ok(self.clone());
        }
        let outwards = !self.is_whole() && self.is_negative() == (direction == Ordering::Less);
        Self::rounded(
            self.truncated() + if outwards { direction as i8 } else { 0 },
            0,
            self.precision,
        )
    }

    pub fn is_whole(&self) -> bool {
        !self.is_infinite() && !matches!(&self.form, Form::Binary(parts) if parts.1 < 0)
    }

    pub fn to_i64(&self) -> Option<i64> {
        match self.form {
            Form::Small(small) => Some(small),
            Form::Special(0.0) => Some(0),
            _ => None,
        }
    }

    pub fn to_float(&self) -> f64 {
        match self.form {
            Form::Small(small) => small as f64,
            Form::Special(float) => float,
            Form::Binary(_) => {
                let magnitude: f64 = self.exact_digits().scientific(0).parse().unwrap_or(f64::NAN);
                magnitude * self.outline()
            }
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        if let (Form::Small(left), Form::Small(right)) = (&self.form, &other.form) {
            return left.cmp(right);
        } else if self.is_infinite() || other.is_infinite() {
            return self.outline().total_cmp(&other.outline());
        }
        let (left, right, _) = self.aligned(other);
        left.cmp(&right)
    }

    /// Whole numbers are equal by value, and fractions if they print alike.
    pub fn equals(&self, other: &Self) -> bool {
        if self.is_whole() || other.is_whole() || self.precision == other.precision {
            return self.compare(other) == Ordering::Equal;
        }
        self.to_string() == other.to_string()
    }

    pub(super) fn exact_digits(&self) -> Decimal {
        let (mantissa, exponent) = self.parts();
        Decimal::exact(mantissa.magnitude(), exponent)
    }

    pub(super) fn shortest_digits(&self) -> Decimal {
        let (mantissa, exponent) = self.parts();
        Decimal::shortest(mantissa.magnitude(), exponent, self.precision.into())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        match self.form {
            Form::Small(small) if self.precision >= COUNT_BITS => write!(f, "{small}"),
            Form::Special(f64::INFINITY) => f.write_str("+Inf"),
            Form::Special(f64::NEG_INFINITY) => f.write_str("-Inf"),
            _ => write!(f, "{sign}{}", self.shortest_digits().fixed(0)),
        }
    }
}

fn out_of_range() -> Problem {
    Problem::invalid("a number is too large or too close to zero")
        .hint("magnitudes reach from 1e-1200 to 1e1200")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text).unwrap()
    }

    #[test]
    fn literals_print_as_they_were_written() {
        for text in
            ["0", "-0", "0.1", "-2.5", "18446744073709551617", "0.000001", "3.14159", "+Inf"]
        {
            assert_eq!(number(text).to_string(), text);
        }
    }

    #[test]
    fn at_53_bits_arithmetic_is_that_of_machine_floats() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [left, right] =
                [(); 2].map(|()| (random.f64() - 0.5) * 10f64.powi(random.i32(-8..8)));
            let [a, b] = [left, right].map(|float| Number::from_float(float).unwrap());
            assert_eq!(a.add(&b).unwrap().to_string(), (left + right).to_string());
            assert_eq!(a.divide(&b).unwrap().to_float(), left / right);
            assert_eq!(a.multiply(&b).unwrap().to_float(), left * right);
            assert_eq!(a.compare(&b), left.total_cmp(&right));
        }
    }

    #[test]
    fn a_huge_exponent_is_refused_at_once() {
        assert!(Number::parse("1e999999999").is_err());
        assert!(number("1e1000").multiply(&number("1e1000")).is_err());
    }
}

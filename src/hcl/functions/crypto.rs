//! Hashes, identifiers and decryption.

use num_bigint::BigUint;
use sha2::Digest;
use uuid::Uuid;

use super::Parameter::{Num, Text};
use super::encoding::{decode_base64, utf8};
use super::{Arguments, Evaluated, Function, function, refuse};

pub(super) const FUNCTIONS: &[Function] = &[
    function("md5", &[Text], hash::<md5::Md5>),
    function("sha1", &[Text], hash::<sha1::Sha1>),
    function("sha256", &[Text], hash::<sha2::Sha256>),
    function("sha512", &[Text], hash::<sha2::Sha512>),
    function("uuidv4", &[], |_| Ok(Uuid::new_v4().to_string().into())),
    function("uuidv5", &[Text, Text], uuidv5),
    function("bcrypt", &[Text], bcrypt).then(Num),
    function("rsadecrypt", &[Text, Text], rsadecrypt),
];

fn hash<Hasher: Digest>(arguments: &Arguments) -> Evaluated {
    Ok(hex::encode(Hasher::digest(arguments.text(0))).into())
}

fn uuidv5(arguments: &Arguments) -> Evaluated {
    let namespace = match arguments.text(0) {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other
            .parse()
            .or_else(|_| refuse("the namespace must be `dns`, `url`, `oid`, `x500` or a UUID"))?,
    };
    Ok(Uuid::new_v5(&namespace, arguments.text(1).as_bytes()).to_string().into())
}

fn bcrypt(arguments: &Arguments) -> Evaluated {
    let cost = match &arguments[1..] {
        [] => 10,
        [cost] => cost.to_integer()?,
        _ => return refuse("there are more than two arguments"),
    };
    let cost = if cost < 4 { 10 } else { cost.min(32) as u32 };
    if arguments.text(0).len() > 72 {
        return refuse("the text is longer than 72 bytes");
    }
    arguments.budget.spend_steps(1000 << cost)?;
    match bcrypt::hash_with_result(arguments.text(0), cost) {
        Ok(hashed) => Ok(hashed.format_for_version(bcrypt::Version::TwoA).into()),
        Err(error) => refuse(error.to_string()),
    }
}

/// Decrypts with the padding of PKCS #1 v1.5.
fn rsadecrypt(arguments: &Arguments) -> Evaluated {
    const WIDEST_KEY: u64 = 8192;
    let ciphertext = BigUint::from_bytes_be(&decode_base64(arguments.text(0))?);
    let armoured: String = arguments
        .text(1)
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with("-----"))
        .collect();
    let key =
        decode_base64(&armoured).ok().and_then(|key| der_key(&key).or_else(|| openssh_key(&key)));
    let usable = |(modulus, exponent): &(BigUint, BigUint)| {
        exponent < modulus && modulus.bits() <= WIDEST_KEY
    };
    let Some((modulus, exponent)) = key.filter(usable) else {
        return refuse("the key is not an unencrypted RSA private key in PEM");
    };
    arguments.budget.spend_steps((modulus.bits() as usize / 64).pow(3) * 4)?;
    // The padding's first byte is zero, and so is not among these.
    let padded = ciphertext.modpow(&exponent, &modulus).to_bytes_be();
    match padded.iter().position(|byte| *byte == 0) {
        Some(end @ 9..)
            if padded[0] == 2 && padded.len() as u64 + 1 == modulus.bits().div_ceil(8) =>
        {
            utf8(padded[end + 1..].to_vec())
        }
        _ => refuse("the text was not encrypted for this key"),
    }
}

/// The modulus and private exponent of a key in PKCS #1, or of one wrapped in PKCS #8.
fn der_key(der: &[u8]) -> Option<(BigUint, BigUint)> {
    fn fields(der: &[u8]) -> Option<Vec<&[u8]>> {
        let mut sequence = der_element(&mut &der[..])?;
        Some(std::iter::from_fn(|| der_element(&mut sequence)).collect())
    }
    let outer = fields(der)?;
    let key = if let [_version, _algorithm, key] = outer[..] { fields(key)? } else { outer };
    Some((BigUint::from_bytes_be(key.get(1)?), BigUint::from_bytes_be(key.get(3)?)))
}

fn der_element<'a>(der: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *der.split_off(..2)?.last()? {
        short @ ..0x80 => usize::from(short),
        long => big_endian(der.split_off(..usize::from(long - 0x80))?),
    };
    der.split_off(..length)
}

fn openssh_key(key: &[u8]) -> Option<(BigUint, BigUint)> {
    fn strings(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let length = big_endian(bytes.split_off(..4)?);
            bytes.split_off(..length)
        })
    }
    // No cipher, no key derivation or options for it, and one key.
    let keys =
        key.strip_prefix(b"openssh-key-v1\0\0\0\0\x04none\0\0\0\x04none\0\0\0\0\0\0\0\x01")?;
    let private = strings(keys).nth(1)?.get(8..)?;
    match strings(private).take(4).collect::<Vec<_>>()[..] {
        [b"ssh-rsa", modulus, _public, private] => {
            Some((BigUint::from_bytes_be(modulus), BigUint::from_bytes_be(private)))
        }
        _ => None,
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |sum, byte| (sum << 8) | usize::from(*byte))
}

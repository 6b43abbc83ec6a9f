//! Functions that encode and decode: JSON, CSV, Base64 and URLs.

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Parameter::{Any, Nullable, Num, Text};
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::error::Problem;
use crate::hcl::limits::UNIT;
use crate::hcl::{Entries, Type, Value, json_value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("jsonencode", &[Nullable], |a| a[0].to_json().map(Value::from)),
    function("jsondecode", &[Text], jsondecode),
    function("csvdecode", &[Text], csvdecode),
    function("base64encode", &[Text], |a| Ok(BASE64.encode(a.text(0)).into())),
    function("base64decode", &[Text], |a| utf8(decode_base64(a.text(0))?)),
    function("urlencode", &[Text], |a| Ok(urlencode(a.text(0)).into())),
    // buildx has these, but nothing that makes the bytes which they take.
    function("byteslen", &[Any], |a| Err(a[0].mismatch("bytes"))),
    function("bytesslice", &[Any, Num, Num], |a| Err(a[0].mismatch("bytes"))),
];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    general_purpose::PAD.with_decode_allow_trailing_bits(true),
);

pub(super) fn decode_base64(text: &str) -> Evaluated<Vec<u8>> {
    BASE64.decode(text.replace(['\r', '\n'], "")).or_else(|_| refuse("the text is not Base64"))
}

pub(super) fn utf8(bytes: Vec<u8>) -> Evaluated {
    String::from_utf8(bytes).map(Value::from).or_else(|_| refuse("the result is not UTF-8 text"))
}

fn urlencode(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    utf8_percent_encode(text, RESERVED).to_string().replace(' ', "+")
}

fn jsondecode(arguments: &Arguments) -> Evaluated {
    let text = arguments.text(0);
    arguments.budget.allow_collection(text.matches([',', '[', '{']).count() * UNIT / 2)?;
    json_value(text)
}

fn csvdecode(arguments: &Arguments) -> Evaluated {
    let invalid = |error: csv::Error| Problem::invalid(error.to_string());
    let mut reader = csv::Reader::from_reader(arguments.text(0).as_bytes());
    let header: Vec<crate::hcl::Text> =
        reader.headers().map_err(invalid)?.iter().map(Into::into).collect();
    let blank: Entries =
        header.iter().map(|name| (name.clone(), Value::Null(Type::String))).collect();
    if header.is_empty() || blank.len() < header.len() {
        return refuse("the first line must give each column a name of its own");
    }
    let (mut rows, mut weight) = (Vec::new(), 0);
    for record in reader.records() {
        let record = record.map_err(invalid)?;
        let row =
            Value::object(header.iter().cloned().zip(record.iter().map(Value::from)).collect());
        weight += row.weight();
        arguments.budget.allow_collection(weight)?;
        arguments.budget.spend_steps(24)?;
        rows.push(row);
    }
    Ok(Value::list(Value::object(blank).ty(), rows))
}

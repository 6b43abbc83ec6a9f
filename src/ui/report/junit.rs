//! `--junit`: each step as a test case, which CI servers know how to show.

use std::time::Duration;

use super::{escape, last_lines};
use crate::event::{Outcome, Status};

pub fn junit(outcomes: &[&Outcome], elapsed: Duration) -> String {
    let failures = outcomes.iter().filter(|outcome| outcome.failure.is_some()).count();
    let skipped = outcomes.iter().filter(|outcome| did_not_finish(outcome)).count();
    let totals = format!(
        r#"name="vbake" tests="{}" failures="{failures}" errors="0" skipped="{skipped}" time="{:.3}""#,
        outcomes.len(),
        elapsed.as_secs_f64()
    );
    let cases: String = outcomes.iter().map(|outcome| case(outcome)).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuites>\n  <testsuite {totals}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

fn did_not_finish(outcome: &Outcome) -> bool {
    matches!(outcome.status, Status::Blocked | Status::Skipped | Status::Cancelled)
}

fn case(outcome: &Outcome) -> String {
    let (status, reason) = (outcome.status.name(), escape(&outcome.reason));
    let body = match &outcome.failure {
        Some(failure) => {
            format!(r#"<failure message="{reason}">{}</failure>"#, escape(&last_lines(failure)))
        }
        None if did_not_finish(outcome) => format!(r#"<skipped message="{status}: {reason}"/>"#),
        None => format!("<system-out>{status}: {reason}</system-out>"),
    };
    let (name, time) = (escape(&outcome.name), outcome.duration().as_secs_f64());
    format!(
        "    <testcase classname=\"{}\" name=\"{name}\" time=\"{time:.3}\">{body}</testcase>\n",
        outcome.kind
    )
}

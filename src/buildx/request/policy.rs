//! buildx's source policies. vbake cannot evaluate them, so it refuses where one would apply.

use super::inputs::Dockerfile;
use crate::bakefile::{Definition, Target, switch};
use crate::buildx::Workspace;
use crate::error::Problem;

/// The name of the policy file that buildx would apply without being asked.
pub fn file_name(dockerfile: &Dockerfile) -> String {
    format!("{}.rego", dockerfile.name)
}

/// Whether the user has turned buildx's policies off, which is the only way that vbake builds.
pub fn is_waived(target: &Target) -> bool {
    target.policy.iter().any(|policy| policy.disabled)
}

pub fn refusal(cause: &str) -> Problem {
    Problem::invalid(format!("{cause}, and vbake cannot evaluate source policies"))
        .hint("build it with buildx, or go without by passing `--policy disabled=true`")
}

/// Refuses a target to which buildx would apply a policy from this machine.
pub fn refuse_local(
    workspace: &Workspace,
    definition: &Definition,
    target: &Target,
    dockerfile: &Dockerfile,
) -> Result<(), Problem> {
    let environment = &workspace.environment;
    if environment.non_empty("EXPERIMENTAL_BUILDKIT_SOURCE_POLICY").is_some() {
        return Err(
            refusal("EXPERIMENTAL_BUILDKIT_SOURCE_POLICY is set").hint("unset it, or use buildx")
        );
    }
    let beside = dockerfile.path().map(|path| path.with_file_name(file_name(dockerfile)));
    let cause = if is_waived(target) {
        return Ok(());
    } else if !target.policy.is_empty() {
        "the target has a `policy`".into()
    } else if let Some(file) = beside.filter(|file| file.exists()) {
        format!("`{}` is a policy for this Dockerfile", workspace.shown(&file))
    } else if switch(environment, "BUILDX_DEFAULT_POLICY")? == Some(true) {
        "BUILDX_DEFAULT_POLICY is on".into()
    } else {
        return Ok(());
    };
    Err(refusal(&cause).at(definition.place_of("policy")))
}

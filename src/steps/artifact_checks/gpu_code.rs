//! Compares the GPU code in a job's artifacts with the targets that its `variant` declares.

use super::{Checks, NativeFiles};
use crate::bakefile::Job;
use crate::error::Problem;
use crate::gpu::{self, SmTarget, Target, Vendor};
use crate::steps::step::Step;

pub fn declared_targets(step: &Step, job: &Job) -> Result<Vec<Target>, Problem> {
    let label = job.variant.labels.get("sm");
    if let Some((label, meant)) = label.zip(label.and_then(|label| SmTarget::respell(label))) {
        let problem =
            Problem::invalid(format!("`sm = \"{label}\"` is a label, and is not checked"));
        let hint = format!("to declare a target, write \"{meant}\"");
        step.reporter.warn(step.blame("variant", problem.hint(hint)));
    }
    let gfx = job.variant.gfx.iter().map(|id| id.parse().map(Target::Gfx));
    let sm = job.variant.sm.iter().map(|id| id.parse().map(Target::Sm));
    gfx.chain(sm).collect::<Result<_, _>>().map_err(|problem| step.blame("variant", problem))
}

impl Checks<'_> {
    pub(super) fn check_gpu_code(&self, natives: &NativeFiles) -> Result<(), Problem> {
        let built = natives.iter().filter(|(_, native)| !native.is_bundled());
        let files = Vec::from_iter(built.map(|(path, it)| (path.as_str(), &it.binary.gpu[..])));
        for targets in self.targets.chunk_by(|a, b| a.vendor() == b.vendor()) {
            let Some(shortfall) = gpu::shortfall(targets, &files) else { continue };
            let has_none = files.iter().all(|(_, codes)| codes.is_empty());
            let hint = match targets[0].vendor() {
                _ if has_none => {
                    "a build that sees no GPU may fall back to the CPU: set the variable that \
                     makes it compile its kernels"
                }
                Vendor::Amd => {
                    "pass `--offload-arch` for each target: without a GPU, builds guess one"
                }
                Vendor::Nvidia => {
                    "see that the build follows TORCH_CUDA_ARCH_LIST or passes `-gencode` for each \
                     target, or declare those that were found"
                }
            };
            let message = format!("the GPU code is not what `variant` declares: {shortfall}");
            return Err(self.step.blame("variant", Problem::failed(message).hint(hint)));
        }
        for (path, codes) in files {
            if let Some(note) = gpu::partial_targets(&self.targets, path, codes) {
                let hint = "this is as it should be if some kernels are for some GPUs only";
                self.step
                    .reporter
                    .warn(self.step.blame("variant", Problem::failed(note).hint(hint)));
            }
        }
        Ok(())
    }
}

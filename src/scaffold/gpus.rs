//! Turns `--gpu` into builds. One torch serves one vendor, so each vendor gets a build of its own.

use std::collections::BTreeMap;

use crate::error::Problem;
use crate::gpu::{SmTarget, Target};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cpu,
    Cuda,
    Rocm,
}

/// The targets of each kind of build, in the order in which they were given.
pub struct Gpus(pub BTreeMap<Kind, Vec<Target>>);

impl Gpus {
    pub fn parse(list: &[String]) -> Result<Self, Problem> {
        let mut builds = BTreeMap::<Kind, Vec<Target>>::new();
        for word in list.iter().map(|word| word.trim()) {
            if word == "cpu" {
                builds.entry(Kind::Cpu).or_default();
                continue;
            }
            if word.contains([';', ' ']) {
                let problem = Problem::invalid(format!("`{word}` is not one GPU target"));
                return Err(problem.hint("put commas between them, as in `--gpu sm_80,sm_90`"));
            }
            let target: Target = word.parse()?;
            target.check_exists()?;
            let kind = if target.gfx().is_some() { Kind::Rocm } else { Kind::Cuda };
            let targets = builds.entry(kind).or_default();
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        if builds.is_empty() {
            builds.insert(Kind::Cpu, Vec::new());
        }
        Ok(Self(builds))
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.0.keys().copied()
    }

    pub fn sm(&self) -> impl Iterator<Item = &SmTarget> {
        self.0.values().flatten().filter_map(Target::sm)
    }

    /// What tells torch's build helpers about the GPUs.
    pub fn variables(&self, kind: Kind) -> Vec<(&'static str, String)> {
        let (name, list) = match kind {
            Kind::Cpu => return Vec::new(),
            Kind::Cuda => ("TORCH_CUDA_ARCH_LIST", self.sm().map(SmTarget::for_torch).collect()),
            Kind::Rocm => {
                ("PYTORCH_ROCM_ARCH", Vec::from_iter(self.0[&kind].iter().map(Target::to_string)))
            }
        };
        // Projects look for a GPU in the build machine unless they are told.
        vec![(name, list.join(";")), ("FORCE_CUDA", "1".into())]
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        }
    }

    /// The key of `variant` that declares its targets.
    pub fn variant_key(self) -> Option<&'static str> {
        match self {
            Self::Cpu => None,
            Self::Cuda => Some("sm"),
            Self::Rocm => Some("gfx"),
        }
    }

    /// How the names begin of the libraries that come with such a torch, or with the driver.
    pub fn provided_libraries(self) -> impl Iterator<Item = &'static str> {
        let names = match self {
            Self::Cpu => "",
            Self::Cuda => {
                "libcuda.so libnvidia- libcudart libcublas libcudnn libcufft libcufile libcupti
                 libcurand libcusolver libcusparse libnccl libnvJitLink libnvrtc libnvshmem
                 libnvToolsExt"
            }
            Self::Rocm => {
                "libamdhip64 libamd_comgr libhsa- libMIOpen libhipblas libhipfft libhiprand
                 libhiprtc libhipsolver libhipsparse librccl librocblas librocfft librocrand
                 librocsolver librocsparse libroctracer libroctx"
            }
        };
        names.split_whitespace()
    }

    /// The stage of the Dockerfile that adds its compiler.
    pub fn stage(self) -> &'static str {
        match self {
            Self::Cpu => "",
            Self::Cuda => include_str!("templates/wheel-cuda.Dockerfile"),
            Self::Rocm => include_str!("templates/wheel-rocm.Dockerfile"),
        }
    }
}

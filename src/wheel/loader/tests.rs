//! Runs generated loaders on the oldest Python that they support, beside a torch that only pretends.

use std::process::Command;

use tempfile::TempDir;

use super::generate;
use crate::digest::Digest;
use crate::wheel::manifest::{DeviceWheel, File, Kind, Variant};

const TORCH: &str = r#"
import os, types
__version__ = os.environ["VERSION"]
def compiled_with_cxx11_abi(): return os.environ.get("ABI") != "old"
def load_library(path):
    if "BROKEN" in os.environ:
        raise OSError("Could not load this library") from OSError("undefined symbol: s")
    print(*path.split("/")[-2:], end=";")
ops = types.SimpleNamespace(load_library=load_library)
version = types.SimpleNamespace(hip=os.environ.get("HIP"), cuda=os.environ.get("CUDA"))
if "TELLS" in os.environ:
    cuda = types.SimpleNamespace(current_device=print, get_device_properties=lambda _: print("woken"))
if "DEVICE" in os.environ:
    device = types.SimpleNamespace(gcnArchName=os.environ["DEVICE"])
    cuda = types.SimpleNamespace(current_device=lambda: 0, get_device_properties=lambda _: device)
if "CAPABILITY" in os.environ:
    def capability():
        if "TELLS" in os.environ: print("woken")
        return tuple(map(int, os.environ["CAPABILITY"].split(".")))
    cuda = types.SimpleNamespace(get_device_capability=capability)
"#;

struct Installed(TempDir);

impl Installed {
    /// Each variant is `NAME` and then any of a torch version, `old`, GPU targets and file names.
    fn new(variants: &[&str], selects_floor: bool) -> Self {
        let variants: Vec<_> = variants.iter().map(|words| variant(words)).collect();
        let site = TempDir::new().unwrap();
        fs_err::create_dir(site.path().join("demo")).unwrap();
        let loader = generate("demo/plugin.py", "my_demo", &variants, selects_floor);
        fs_err::write(site.path().join("demo/plugin.py"), loader).unwrap();
        fs_err::write(site.path().join("torch.py"), TORCH).unwrap();
        Self(site)
    }

    /// What `code` prints with these `NAME=VALUE` variables, or else its ImportError.
    fn run(&self, variables: &str, code: &str) -> String {
        let script = format!(
            "from demo.plugin import *\nimport demo.plugin, pathlib\n\
             demo.plugin._KFD_NODES = pathlib.Path('nodes')\n\
             try: {code}\nexcept ImportError as error: print(error)"
        );
        // scripts/test provides the oldest Python that the loader supports.
        let oldest = std::env::var("VBAKE_TEST_TOOLS").map(|tools| format!("{tools}/python3.9"));
        let mut python = Command::new(oldest.as_deref().unwrap_or("python3"));
        python.args(["-S", "-c", &script]).current_dir(&self.0).env_clear();
        let output = python
            .envs(variables.split(' ').filter_map(|pair| pair.split_once('=')))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn python_tag(&self) -> String {
        self.run("", "import sys; print('cp%d%d' % sys.version_info[:2])")
    }

    fn choice(&self, variables: &str) -> String {
        self.run(variables, "print(path('a.so').parent.name)")
    }
}

fn variant(words: &str) -> Variant {
    let (name, words) = words.split_once(' ').unwrap_or((words, ""));
    let having = |test: fn(&&str) -> bool| {
        words.split(' ').filter(test).map(str::to_owned).collect::<Vec<_>>()
    };
    let names = Some(having(|word| word.contains(".so"))).filter(|names| !names.is_empty());
    let file = |file: String| File {
        path: format!("demo/{name}/{file}"),
        kind: if file.starts_with("dep") && !file.ends_with(".1.0") {
            Kind::Dependency
        } else {
            Kind::Library
        },
        sha256: Digest::of(format!("{name}/{}", file.split(".so").next().unwrap())),
        name: file,
        python: having(|word| word.starts_with("cp3") || word.starts_with("abi")).pop(),
        size: 0,
    };
    let torch = having(|word| word.starts_with('2')).pop();
    Variant {
        name: name.into(),
        folder: "demo".into(),
        cxx11_abi: torch.as_ref().map(|_| !words.contains("old")),
        stable_abi: words.contains("stable"),
        torch,
        runtime: having(|word| ["rocm", "cuda", "cpu"].iter().any(|it| word.starts_with(it))).pop(),
        gfx: having(|word| word.starts_with("gfx")),
        sm: having(|word| word.starts_with("sm_") || word.starts_with("compute_")),
        labels: [("note".into(), "\"\"\"\\\n\u{0}é😀".into())].into(),
        files: names.unwrap_or(vec!["a.so".into()]).into_iter().map(file).collect(),
        device_wheel: words.contains("split").then(|| DeviceWheel {
            project: format!("my_demo_{name}"),
            extras: vec![name.into()],
            marker: format!("{name}.txt"),
        }),
    }
}

#[test]
fn the_nearest_build_of_the_same_minor_version_wins() {
    let site = Installed::new(
        &[
            "one 2.1.0",
            "ten 2.10.0+cpu",
            "old 2.6.0 old",
            "new 2.6.0",
            "ngc 2.8.0a0+abc.nv25.06",
            "cu 2.8.0+cu126",
            "rocm 2.8.0+rocm6.4",
            "late 2.8.2+cu126",
        ],
        false,
    );
    for (running, expected) in [
        ("2.1.2", "one"),
        ("2.10.0.dev20260101+rocm7.1", "ten"),
        ("2.6.0+cu124 ABI=old", "old"),
        ("2.6.0+cu126", "new"),
        ("2.8.0a0+abc.nv25.06", "ngc"),
        ("2.8.1+rocm6.4", "rocm"),
        ("2.8.1+cu126", "cu"),
        ("2.8.3+cu126", "late"),
        ("2.9.0 MY_DEMO_PLUGIN_VARIANT=one", "one"),
    ] {
        assert_eq!(site.choice(&format!("VERSION={running}")), expected, "{running}");
    }
    assert!(
        site.choice("VERSION=2.6.0 MY_DEMO_PLUGIN_VARIANT=typo")
            .starts_with("MY_DEMO_PLUGIN_VARIANT names 'typo'")
    );
}

#[test]
fn floor_takes_the_newest_that_is_not_above() {
    let site = Installed::new(&["six 2.6.0 a.so only6.so", "nine 2.9.1", "ten 2.10.0"], true);
    for (running, expected) in
        [("2.8.0", "six"), ("2.9.0", "six"), ("2.9.1", "nine"), ("2.11.0", "ten")]
    {
        assert_eq!(site.choice(&format!("VERSION={running}")), expected, "{running}");
    }
    assert!(site.choice("VERSION=2.5.1").contains("it is for a newer torch"));
    assert_eq!(site.run("VERSION=2.11.0", "load()"), "ten a.so;");
}

#[test]
fn a_refusal_explains_each_variant() {
    let site = Installed::new(&["a 2.6.0", "b 2.7.1 old", "c 2.7.1 gfx942", "d 2.7.1 cp38"], false);
    assert_eq!(
        site.choice("VERSION=2.7.0 MY_DEMO_PLUGIN_GFX=gfx1100").replace(&site.python_tag(), "TAG"),
        "my_demo has no variant of a.so for Python TAG, torch 2.7.0 with the C++11 ABI, gfx1100:
  a (torch 2.6.0 with the C++11 ABI): it needs torch 2.6
  b (torch 2.7.1 with the old C++ ABI): it has the other C++ ABI
  c (torch 2.7.1 with the C++11 ABI, gfx942): it has no code for gfx1100
  d (torch 2.7.1 with the C++11 ABI): it is for Python cp38
Set MY_DEMO_PLUGIN_VARIANT to a variant's name to try it regardless."
    );
    fs_err::remove_file(site.0.path().join("torch.py")).unwrap();
    assert!(site.run("", "load()").contains("torch cannot be imported (No module named 'torch')"));
}

#[test]
fn a_failed_load_shows_the_real_error_and_both_versions() {
    let site = Installed::new(&["a 2.8.0"], false);
    assert_eq!(
        site.run("VERSION=2.8.0a0+abc123.nv25.06 BROKEN=1", "load()")
            .replace(&site.python_tag(), "TAG"),
        "my_demo cannot load a.so: undefined symbol: s
  variant a was built for torch 2.8.0 with the C++11 ABI
  this process has Python TAG, torch 2.8.0a0+abc123.nv25.06 with the C++11 ABI
Set MY_DEMO_PLUGIN_VARIANT to try another variant, or build one with this torch."
    );
}

#[test]
fn the_gpu_is_known_from_the_argument_torch_or_the_driver() {
    let site = Installed::new(
        &[
            "on gfx90a:xnack+",
            "off gfx90a:xnack-",
            "exact gfx942",
            "always-on gfx1250:xnack+",
            "strict gfx1250-strict",
            "family gfx9-4-generic gfx11-generic",
        ],
        false,
    );
    for (device, expected) in [
        ("DEVICE=gfx90a:sramecc+:xnack+", "on"),
        ("DEVICE=gfx942:sramecc+:xnack-", "exact"),
        ("DEVICE=gfx950", "family"),
        ("DEVICE=gfx1250", "always-on"),
        ("DEVICE=gfx1250-strict", "strict"),
        ("DEVICE=gfx950 MY_DEMO_PLUGIN_GFX=gfx90a", "off"),
        ("MY_DEMO_PLUGIN_GFX=gfx90a HSA_XNACK=1", "on"),
        ("HSA_OVERRIDE_GFX_VERSION=11.0.0", "family"),
    ] {
        assert_eq!(site.choice(&format!("VERSION=2.6.0 {device}")), expected, "{device}");
    }
    assert_eq!(
        site.run("VERSION=2.6.0 DEVICE=gfx942", "print(path('a.so', gfx='gfx1151').parent.name)"),
        "family"
    );
    assert!(site.choice("VERSION=2.6.0").contains("no one kind of AMD GPU was found"));

    for (node, version) in [("nodes/0", 0), ("nodes/1", 90010)] {
        fs_err::create_dir_all(site.0.path().join(node)).unwrap();
        let properties = format!("simd_count 4\ngfx_target_version {version}\n");
        fs_err::write(site.0.path().join(node).join("properties"), properties).unwrap();
    }
    assert_eq!(site.choice("VERSION=2.6.0"), "off");
}

#[test]
fn torch_and_gfx_choose_together() {
    let site =
        Installed::new(&["a 2.6.0 gfx90a", "b 2.6.0 gfx942", "c 2.7.0 gfx90a gfx942"], false);
    assert_eq!(site.run("VERSION=2.6.0 DEVICE=gfx942", "load()"), "b a.so;");
    assert_eq!(site.run("VERSION=2.7.0", "load()"), "c a.so;", "one fat build loads with no GPU");
    assert!(site.run("VERSION=2.6.0", "load()").contains("no one kind of AMD GPU"));
}

#[test]
fn each_library_is_loaded_once_and_dependencies_are_left_to_it() {
    let site = Installed::new(&["v 2.6.0 a.so b.so dep.so", "g gfx942 k.so"], false);
    assert_eq!(site.run("VERSION=2.6.0", "load('b.so'); load(); load()"), "v b.so;v a.so;");
    assert!(
        site.run("VERSION=2.6.0", "load('c.so')").ends_with("it holds a.so, b.so, dep.so, k.so")
    );
    assert_eq!(
        site.run("", "print(ascii(variants()[1].labels['note']))"),
        r#"'"""\\\n\x00\xe9\U0001f600'"#
    );
}

#[test]
fn equal_variants_are_never_chosen_by_chance() {
    let site = Installed::new(&["fast 2.6.0", "safe 2.6.0"], false);
    assert!(site.choice("VERSION=2.6.0").contains("fit equally well: fast, safe"));
    assert_eq!(site.run("VERSION=2.6.0 MY_DEMO_PLUGIN_VARIANT=safe", "load()"), "safe a.so;");
}

#[test]
fn vendor_and_runtime_major_come_before_the_torch_version() {
    for (variants, running, expected) in [
        ("cpu 2.9.1+cpu|hip 2.9.0+rocm6.4 gfx942", "2.9.1+rocm6.3", "hip"),
        ("a 2.9.1+cu128|b 2.9.1+cu130", "2.9.1+cu126", "a"),
        ("a 2.9.0+cu130|b 2.9.1+cu128", "2.9.1+cu131", "a"),
        ("a 2.9.1+cu126|b 2.9.1+cu129", "2.9.1+cu128", "a"),
        ("a 2.9.1+rocm6.4|b 2.9.1+rocm7.1", "2.9.1+rocm7.1.1.git351ff44", "b"),
        ("cpu 2.9.1+cpu|hip 2.9.0+rocm7.0", "2.9.1+git351ff44 HIP=7.0.5", "hip"),
        ("a 2.9.0a0+nv25 cuda13.0|b 2.9.0a0+git1 rocm7.0", "2.9.0+cu130", "a"),
        ("a 2.9.0 cuda12.8|b 2.9.0 rocm7.0", "2.9.0 HIP=7.0.5", "b"),
        ("cpu 2.9.0+cpu|cu 2.9.1+cu128", "2.9.1+cpu", "cpu"),
        ("cpu 2.9.0+cpu|cu 2.9.1+cu128", "2.9.1+rocm6.4", "cpu"),
        ("cu 2.9.1+cu128", "2.9.1+cpu", "cu"),
    ] {
        let site = Installed::new(&Vec::from_iter(variants.split('|')), false);
        assert_eq!(site.choice(&format!("VERSION={running}")), expected, "{variants}, {running}");
    }
    let site = Installed::new(&["cu 2.10.0+cu128 cu.so", "hip 2.9.1+rocm6.4 hip.so"], true);
    assert_eq!(site.run("VERSION=2.10.0+rocm6.4", "load()"), "hip hip.so;");
    for (running, name) in [("2.10.0+rocm6.4", "cu.so"), ("2.10.0 CUDA=12.8", "hip.so")] {
        let refusal = site.run(&format!("VERSION={running}"), &format!("load('{name}')"));
        assert!(refusal.contains("it is for another vendor's GPUs"), "{refusal}");
    }
}

#[test]
fn the_gpu_is_asked_only_if_its_answer_decides() {
    for (variants, is_asked) in [
        ("fat 2.9.1+rocm6.4 gfx90a gfx942 gfx950", false),
        ("a 2.9.1+rocm6.4 gfx942|b 2.9.0+rocm6.4 gfx942|cpu 2.9.1+cpu", false),
        ("other 2.8.0+rocm6.4 gfx942", false),
        ("a 2.9.1+rocm6.4 gfx942|b 2.9.0+rocm6.4 gfx950", true),
    ] {
        let site = Installed::new(&Vec::from_iter(variants.split('|')), false);
        let printed = site.run("VERSION=2.9.1+rocm6.4 TELLS=1", "load()");
        assert_eq!(printed.contains("woken"), is_asked, "{variants}: {printed}");
    }
}

#[test]
fn a_library_with_several_names_is_one_library() {
    let site = Installed::new(&["v 2.6.0 a.so a.so.1 a.so.1.0 dep.so.1 dep.so.1.0"], false);
    assert_eq!(site.run("VERSION=2.6.0", "load(); load('a.so.1.0')"), "v a.so.1;");
    assert_eq!(site.run("VERSION=2.6.0", "print(path('a.so').name)"), "a.so.1");
}

#[test]
fn each_stable_abi_needs_a_python_that_has_it() {
    let site = Installed::new(&["gil abi3", "free abi3t"], false);
    assert_eq!(site.choice(""), "gil");
    let code =
        "import sys; sys.version_info = 3, 15; sys.abiflags = 't'; print(path('a.so').parent.name)";
    assert_eq!(site.run("", code), "free");
}

#[test]
fn nvidia_code_runs_where_nvidia_says_that_it_does() {
    for (code, serves, refuses) in [
        ("sm_80", "8.0 8.6 8.9", "7.5 8.7 9.0"),
        ("sm_86", "8.6 8.9", "8.0"),
        ("sm_87", "8.7", "8.9"),
        ("compute_80", "8.0 8.7 12.0", "7.5"),
        ("sm_100a", "10.0", "10.3 12.0"),
        ("compute_90a", "9.0", "10.0"),
        ("sm_100f", "10.0 10.3", "10.1 12.0"),
        ("compute_120f", "12.0 12.1", "10.3 13.0"),
        ("sm_101", "10.1 11.0", "10.3"),
    ] {
        let site = Installed::new(&[&format!("gpu {code}"), "cpu"], false);
        for (devices, expected) in [(serves, "gpu"), (refuses, "cpu")] {
            let all = format!("{{path('a.so', sm=sm).parent.name for sm in {devices:?}.split()}}");
            assert_eq!(site.run("", &format!("print(*{all})")), expected, "{code} on {devices}");
        }
    }
}

#[test]
fn the_closest_nvidia_code_wins() {
    let variants = ["ptx compute_90", "a sm_80", "b sm_86", "plain sm_90", "arch sm_90a"];
    let site = Installed::new(&variants, false);
    for (device, expected) in [
        ("CAPABILITY=8.0", "a"),
        ("CAPABILITY=8.9", "b"),
        ("CAPABILITY=9.0", "arch"),
        ("CAPABILITY=12.0", "ptx"),
        ("CAPABILITY=8.0 MY_DEMO_PLUGIN_SM=sm_86", "b"),
    ] {
        assert_eq!(site.choice(&format!("VERSION=2.6.0+cu124 {device}")), expected, "{device}");
    }
    for (variables, complaint) in [
        ("VERSION=2.6.0 CAPABILITY=7.5", "b (sm_86): it has no code for sm_75"),
        ("VERSION=2.6.0+rocm6.2 CAPABILITY=9.0", "set MY_DEMO_PLUGIN_SM to name one"),
        ("VERSION=2.6.0 MY_DEMO_PLUGIN_SM=hopper", "'hopper' names no NVIDIA GPU"),
    ] {
        assert!(site.choice(variables).contains(complaint), "{}", site.choice(variables));
    }
    let unpacked =
        "name, folder, torch, abi, gfx, labels, files = one = variants()[1]; print(one.sm)";
    assert_eq!(site.run("", unpacked), "('sm_80',)");
}

#[test]
fn one_wheel_serves_the_cpu_and_both_vendors() {
    let variants = ["cpu 2.9.1+cu128 cpu", "cuda 2.9.1+cu128 sm_80", "hip 2.9.1+cu128 gfx942"];
    let site = Installed::new(&variants, false);
    for (running, expected) in [
        ("2.9.1+cpu", "cpu"),
        ("2.9.1+cu128", "cuda"),
        ("2.9.1+cu128 MY_DEMO_PLUGIN_SM=sm_75", "cpu"),
        ("2.9.1+cu128 MY_DEMO_PLUGIN_GFX=gfx942", "hip"),
        ("2.9.1+rocm6.4", "hip"),
        ("2.9.1+rocm6.4 MY_DEMO_PLUGIN_GFX=gfx1100", "cpu"),
    ] {
        assert_eq!(site.choice(&format!("VERSION={running}")), expected, "{running}");
    }
}

#[test]
fn the_nvidia_driver_is_asked_before_cuda_is_started() {
    let site = Installed::new(&["cuda 2.9.1+cu128 sm_80", "cpu 2.9.1+cpu"], false);
    let nvml = "#include <stdlib.h>
        int nvmlInit_v2() { return 0; }
        int nvmlShutdown() { return 0; }
        int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
        int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return 0; }
        int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
            *major = atoi(getenv(\"CAPABILITY\")); *minor = 0; return 0;
        }";
    fs_err::write(site.0.path().join("nvml.c"), nvml).unwrap();
    let arguments = ["-shared", "-fPIC", "nvml.c", "-o", "libnvidia-ml.so.1"];
    assert!(Command::new("gcc").args(arguments).current_dir(&site.0).status().unwrap().success());
    let running = "VERSION=2.9.1+cu128 TELLS=1 LD_LIBRARY_PATH=.";
    assert_eq!(site.choice(&format!("{running} CAPABILITY=8.0")), "cuda");
    assert_eq!(site.choice(&format!("{running} CAPABILITY=9.0")), "woken\ncpu");
}

#[test]
fn a_build_for_the_stable_abi_serves_every_later_torch() {
    for selects_floor in [false, true] {
        let site = Installed::new(&["stable 2.9.1 stable", "own 2.11.0"], selects_floor);
        for (running, expected) in [
            ("2.9.0", "stable"),
            ("2.10.0 ABI=old", "stable"),
            ("2.11.1", "own"),
            ("3.0.0", "stable"),
        ] {
            assert_eq!(site.choice(&format!("VERSION={running}")), expected, "{running}");
        }
        assert!(site.choice("VERSION=2.8.0").contains("it needs torch 2.9 or later"));
    }
    let site = Installed::new(&["stable 2.9.1 stable", "own 2.10.0 b.so"], false);
    assert_eq!(site.run("VERSION=2.10.0", "load()"), "stable a.so;own b.so;");
}

#[test]
fn builds_with_and_without_the_gil_are_never_mixed_up() {
    let choice = |variants: &[&str], minor: u32, flags: &str| {
        let pretend = format!("sys.version_info, sys.abiflags = (3, {minor}), '{flags}'");
        let code = format!("import sys; {pretend}; print(path('a.so').parent.name)");
        Installed::new(variants, false).run("", &code)
    };
    let all = ["gil cp313", "free cp313t", "abi3 abi3"];
    assert_eq!([choice(&all, 13, ""), choice(&all, 13, "t")], ["gil", "free"]);
    assert_eq!(choice(&all, 14, ""), "abi3");
    assert!(choice(&all, 14, "t").contains("no variant of a.so for Python cp314t"));
    assert_eq!(choice(&["abi3 abi3", "both abi3t"], 15, "t"), "both");
    assert!(choice(&["both abi3t"], 14, "t").contains("it is for Python abi3t"));
}

#[test]
fn a_missing_device_wheel_is_named_unless_an_installed_one_runs() {
    let site = Installed::new(
        &[
            "cpu 2.8.0+cpu",
            "own 2.8.0+rocm6.4 gfx942 split",
            "family 2.8.0+rocm6.4 gfx9-4-generic split",
        ],
        false,
    );
    let (rocm, install) = ("VERSION=2.8.0+rocm6.4 DEVICE=gfx942", "pip install 'my_demo[own]'");
    assert_eq!(site.choice("VERSION=2.8.0+cpu"), "cpu");
    assert!(site.choice(rocm).ends_with(install));
    fs_err::write(site.0.path().join("family.txt"), "").unwrap();
    assert_eq!(site.choice(rocm), "family");
    assert!(site.choice(&format!("{rocm} MY_DEMO_PLUGIN_VARIANT=own")).ends_with(install));
    fs_err::write(site.0.path().join("own.txt"), "").unwrap();
    assert_eq!(site.choice(rocm), "own");
}

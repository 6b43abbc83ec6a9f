//! `split = "gpu"`: a device wheel for each target, installed by an extra.

use super::{project, sh, torch_project};
use crate::harness::Project;

const MAIN: &str = "dist/demo-1.0-py3-none-any.whl";

/// Each job has real code for its targets.
fn kernels(targets: &str, attributes: &str) -> Project {
    let project = torch_project(&format!(
        r#"job "kernels" {{
             name = join("-", gfx)
             matrix = {{ gfx = {targets} }}
             image = IMAGE
             inputs = [for each in gfx : "${{each}}.co"]
             variant = {{ gfx = gfx }}
             run = "cp ${{gfx[0]}}.co kernels.co"
             artifacts = ["*.co"]
           }}
           wheel "demo" {{
             plugins = {{ "demo/plugin" = "kernels" }}
             loader = "demo/plugin/__init__.py"
             split = "gpu"
             {attributes}
           }}"#
    ));
    project.write("LICENSE", "terms");
    project.write(
        "demo/show.py",
        "from demo import plugin\n\
         try: print('chose', plugin.path('kernels.co').parent.name, 'of', *sorted(p.name for p in plugin.path('kernels.co').parents[1].glob('gfx*')))\n\
         except ImportError as error: print(error)",
    );
    sh(&project, "for gfx in gfx90a gfx942 gfx950; do code $gfx $gfx.co; done");
    project
}

#[test]
fn pip_and_uv_install_only_the_extras_code() {
    let project = kernels(r#"[["gfx942"], ["gfx950"]]"#, r#"test = "python3 -m demo.show""#);
    let built = project.run("matrix").ok();
    built.says("[gfx942] chose gfx942 of gfx942\n").says("[gfx950] chose gfx950 of gfx950\n");
    let device = "dist/demo_gfx942-1.0-py3-none-any.whl";
    project.run(&format!("audit {MAIN} {device}")).ok();
    sh(&project, "twine check dist/*.whl");
    sh(&project, &format!("python3.9 -m zipfile -l {device}"))
        .says("demo/plugin/gfx942/kernels.co")
        .says("licenses/LICENSE")
        .never_says("gfx950");

    for installer in
        ["python3.9 -m pip --python ../env/bin/python install", "uv pip install --python ../env"]
    {
        let install = |what: &str| {
            sh(&project, &format!("{installer} -q --no-index --find-links dist '{what}'"))
        };
        let show = |gfx: &str| {
            sh(&project, &format!("cd ../env; DEMO_PLUGIN_GFX={gfx} bin/python -m demo.show"))
        };
        sh(&project, "rm -rf ../env; uv venv -q --python /usr/bin/python3 ../env");
        install("demo");
        show("gfx942").says("pip install 'demo[gfx942]'");
        show("").says("demo[gfx942]").says("demo[gfx950]");
        install("demo[gfx942]");
        show("gfx942").says("chose gfx942 of gfx942\n");
        show("gfx950").says("pip install 'demo[gfx950]'");
    }

    // The device wheel of another build has the same paths, and must not be used.
    sh(&project, "echo >> gfx942.co");
    project.run("matrix").ok();
    let upgrade = format!(
        "uv pip install -q --python ../env --reinstall --no-cache --no-deps {MAIN}
         cd ../env; DEMO_PLUGIN_GFX=gfx942 bin/python -m demo.show"
    );
    sh(&project, &upgrade).says("pip install 'demo[gfx942]'");
}

#[test]
fn one_build_for_several_targets_is_one_device_wheel_and_a_warning() {
    let project = kernels(r#"[["gfx90a"], ["gfx942", "gfx950"]]"#, "");
    project.run("matrix").ok().says("gfx942-gfx950 is one build for gfx942, gfx950");
    sh(&project, &format!("ls dist; unzip -p {MAIN} '*/METADATA'"))
        .says("demo_gfx90a-1.0-")
        .says("demo_gfx942_gfx950-1.0-")
        .says(r#"Requires-Dist: demo-gfx942-gfx950==1.0; extra == "gfx950""#);
}

#[test]
fn a_merged_wheel_keeps_what_its_targets_share() {
    let project = torch_project(
        r#"job "build" {
             name = gfx
             matrix = { gfx = ["gfx942", "gfx950"] }
             image = IMAGE
             inputs = ["${gfx}.o", "pack.sh"]
             variant = { gfx = gfx }
             run = "sh -e pack.sh"
             artifacts = [{ from = "made", to = "." }]
           }
           wheel "demo" {
             merge = "build"
             split = "gpu"
           }"#,
    );
    project.write(
        "pack.sh",
        r"mkdir -p made/demo made/demo-1.dist-info
          echo 'void __hipRegisterFatBinary() {} void __hipRegisterFunction() {} void __hipUnregisterFatBinary() {}
            void __hipPopCallConfiguration() {} void hipLaunchKernel() {}' >runtime.c
          gcc -shared -fPIC gfx*.o runtime.c -o made/demo/ops.so
          echo 'int common() { return 1; }' | gcc -shared -fPIC -xc - -o made/demo/common.so; cd made
          touch demo/__init__.py; echo 'Tag: py3-none-linux_x86_64' >demo-1.dist-info/WHEEL
          printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' >demo-1.dist-info/METADATA",
    );
    sh(&project, "for gfx in gfx942 gfx950; do hip --offload-arch=$gfx -o $gfx.o; done");
    project.run("matrix").ok().says("[gfx950] native libraries loaded: 2");
    let listed = |name: &str| sh(&project, &format!("python3.9 -m zipfile -l dist/{name}-1-*.whl"));
    listed("demo").says("demo/common.so").never_says("gfx942/");
    listed("demo_gfx942").says("_demo_variants/gfx942/demo/ops.so").never_says("common.so");
    for name in ["demo", "demo_gfx942"] {
        project.run(&format!("audit dist/{name}-1-py3-none-manylinux_2_17_x86_64.whl")).ok();
    }
    let import = "python3.9 -m zipfile -e dist/demo-1-*.whl site; cd site
        DEMO_PLUGIN_GFX=gfx950 python3.9 -c 'import demo' 2>&1 || true";
    sh(&project, import).says("pip install 'demo[gfx950]'");
}

#[test]
fn a_split_that_cannot_work_is_refused() {
    let project = project(r#"wheel "demo" { split = "gpu" }"#);
    project.run("matrix").exits(2).says("needs a `loader`");
    project.run("matrix --set demo.loader=demo/plugin.py").exits(2).says("no variant for a GPU");
    project.run("matrix --set demo.split=torch").exits(2).says("gpu");
}

#[test]
fn a_wheel_that_pypi_would_refuse_gets_a_warning() {
    let project = kernels(r#"[["gfx942"]]"#, "compression = 0");
    sh(&project, "truncate -s 101M demo/weights; sed -i /split/d vbake.hcl");
    project.run("matrix").ok().says("PyPI takes 100 MiB").says(r#"split = "gpu""#);
}

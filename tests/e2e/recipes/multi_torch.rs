use super::{built, edit, recipe, sh, take_turn, torch_variants, torch_versions, wheel_files};

const BUILD: &str = "matrix --allow fs.read=../../containers";

#[test]
fn one_wheel_serves_every_torch_and_only_what_changed_is_built_again() {
    let _turn = take_turn();
    let project = recipe("multi-torch");
    let digest = || sh(&project, "sha256sum dist/*").ok().stdout;
    project.run(BUILD).ok();
    for version in torch_versions() {
        project.run("logs demo").ok().says(&format!("scale_add is right under torch {version}."));
    }
    let files = wheel_files(&project, "dist");
    let plugins = torch_variants().into_iter().map(|variant| format!("{variant}/libops.so"));
    let kernels = ["gfx90a", "gfx942", "gfx950"].map(|gfx| format!("{gfx}/kernels.co"));
    for file in plugins.chain(kernels) {
        assert!(files.contains(&format!("demo_ops/plugin/{file}")), "{file}: {files:?}");
    }
    let first = digest();

    let report = project.report(BUILD, 0);
    assert!(!report.statuses().contains("built"), "{}", report.statuses());

    let variant = &torch_variants()[0];
    assert_eq!(built(&project.report(&format!("{BUILD} --rebuild {variant}"), 0)), [&**variant]);
    assert_eq!(digest(), first);

    edit(&project, "hip/scale_add.hip", "+ y[i]", "- y[i]");
    assert_eq!(built(&project.report(BUILD, 0)), ["demo", "gfx90a", "gfx942", "gfx950"]);
    assert_ne!(digest(), first);
}

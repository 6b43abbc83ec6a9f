//! The commands that install a wheel in a test's container, and run something with it.

use super::pack::Packed;
use crate::bakefile::Wheel;
use crate::engine::host::Command;
use crate::wheel::VENV_SCRIPT;

const UNPACK: &str = include_str!("unpack.py");
const INSTALLED_FIRST: &str = include_str!("installed_first.py");

/// Takes the main wheel's name, and [`UNPACK`]. Its device wheels are beside it.
const INSTALL_ALONE: &str = r#"
exec 2>&1
if ! command -v python3 >/dev/null; then
  mkdir site && for wheel in ./*.whl; do unzip -q "$wheel" -d site || exit; done
elif python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("pip"))'; then
  export PIP_ROOT_USER_ACTION=ignore PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0
  exec python3 -m pip install --quiet --no-deps --no-index --no-compile --no-cache-dir \
    --disable-pip-version-check --target site ./*.whl
else
  for wheel in ./*.whl; do python3 -c "$2" "$wheel" site || exit; done
fi
"#;

/// Goes before [`INSTALL_ALONE`], and also takes [`VENV_SCRIPT`] and requirements. The wheel goes
/// in by itself first, or pip would be content with the same version in the image.
const INSTALL_WITH_DEPENDENCIES: &str = r#"
exec 2>&1
if [ $# -gt 3 ] || python3 -c 'import pip' 2>/dev/null; then
  set -e
  wheel=./$1
  python3 -c "$3" env
  shift 3
  ln -s env/lib/python*/site-packages site
  export PIP_ROOT_USER_ACTION=ignore PIP_USER=0 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
  install() { env/bin/python -m pip install --no-compile --no-cache-dir "$@"; }
  install --no-deps --ignore-installed ./*.whl
  install --constraint env/constraints.txt -- "$wheel" "$@"
  exit
fi
echo "vbake: the image has no pip, so the wheel goes without its dependencies"
"#;

/// Takes [`INSTALLED_FIRST`] or nothing, and runs its other arguments in an empty folder, where
/// nothing can stand in for the installed wheel.
const WITH_WHEEL: &str = r#"
site=$PWD/site
[ -z "$1" ] || printf %s "$1" >site/sitecustomize.py
shift
if [ -d env ]; then
  site=$PWD/$(readlink site)
  export VIRTUAL_ENV="$PWD/env" PATH="$PWD/env/bin:$PATH"
fi
export VBAKE_WHEEL_DIR="$site" PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}" PATH="$site/bin:$PATH"
mkdir test && cd test && exec "$@" 2>&1
"#;

pub fn install(wheel: &Wheel, packed: &Packed) -> Command {
    if !wheel.tests_with_dependencies() {
        return Command::script(INSTALL_ALONE, [&packed.name, UNPACK]);
    }
    let requirements = wheel.test_requires.iter().flatten().map(String::as_str);
    let arguments = [&packed.name, UNPACK, VENV_SCRIPT].into_iter().chain(requirements);
    Command::script(&format!("{INSTALL_WITH_DEPENDENCIES}{INSTALL_ALONE}"), arguments)
}

pub fn with_wheel(wheel: &Wheel, packed: &Packed, arguments: Vec<String>) -> Command {
    let guard = wheel.test_project.as_ref().map_or("", |_| INSTALLED_FIRST);
    let mut command = Command::script(WITH_WHEEL, [guard.to_owned()].into_iter().chain(arguments));
    command.env.push(("VBAKE_WHEEL_NAMES".into(), packed.top_level_names.join(" ")));
    command
}

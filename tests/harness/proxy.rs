//! A way to an engine that closes one connection early, as a dropped link does.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use super::Engine;

pub struct CuttingProxy {
    /// As `--host` takes it.
    pub host: String,
    has_cut: Arc<AtomicBool>,
    is_dropped: Arc<AtomicBool>,
    _folder: TempDir,
}

impl CuttingProxy {
    /// Cuts after this many chunks have come from the engine, on all connections together.
    pub fn at_chunk(engine: &Engine, number: usize) -> Self {
        let count = AtomicUsize::new(0);
        Self::after(engine, move |_| count.fetch_add(1, Ordering::Relaxed) == number)
    }

    /// Cuts once, after the first chunk from the engine that `is_last`.
    pub fn after(engine: &Engine, is_last: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self::start(engine, is_last, false)
    }

    /// As [`Self::after`], but every connection is cut and no new one works.
    pub fn for_good(
        engine: &Engine,
        is_last: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::start(engine, is_last, true)
    }

    fn start(
        engine: &Engine,
        is_last: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
        is_for_good: bool,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        let engine = engine.host.strip_prefix("unix://").unwrap().to_owned();
        let [has_cut, is_dropped] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let (cut, dropped) = (has_cut.clone(), is_dropped.clone());
        let open = Arc::new(Mutex::new(Some(Vec::<UnixStream>::new())));
        let to_close = open.clone();
        let cuts = Arc::new(move |chunk: &[u8]| {
            let cuts = is_last(chunk) && !cut.swap(true, Ordering::Relaxed);
            if cuts && is_for_good {
                for near in to_close.lock().unwrap().take().unwrap() {
                    let _ = near.shutdown(Shutdown::Both);
                }
            }
            cuts
        });
        thread::spawn(move || {
            for near in listener.incoming().take_while(|_| !dropped.load(Ordering::Relaxed)) {
                let near = near.unwrap();
                match &mut *open.lock().unwrap() {
                    Some(open) => open.extend(is_for_good.then(|| near.try_clone().unwrap())),
                    None => break,
                }
                let (far, cuts) = (UnixStream::connect(&engine).unwrap(), cuts.clone());
                let (from, to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                thread::spawn(move || pump(from, to, |_| false));
                thread::spawn(move || pump(far, near, &*cuts));
            }
        });
        Self { host: format!("unix://{}", socket.display()), has_cut, is_dropped, _folder: folder }
    }

    pub fn has_cut(&self) -> bool {
        self.has_cut.load(Ordering::Relaxed)
    }
}

impl Drop for CuttingProxy {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = UnixStream::connect(&self.host["unix://".len()..]);
    }
}

fn pump(mut from: UnixStream, mut to: UnixStream, cuts: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
        if cuts(&buffer[..count]) {
            let _ = to.shutdown(Shutdown::Both);
            let _ = std::io::copy(&mut from, &mut std::io::sink());
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

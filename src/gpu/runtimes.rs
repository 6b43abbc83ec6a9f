//! The libraries that come with a GPU's driver or runtime, or with torch, by how their names begin.

const GPU: &str = "
    libcuda. libcudart libcudadebugger libcublas libcudnn libcudss libcufft libcufile libcupti
    libcurand libcusolver libcusparse libcutensor libnccl libnpp libnvJitLink libnvToolsExt
    libnvblas libnvfatbin libnvidia- libnvjpeg libnvperf libnvrtc libnvshmem libnvtx libnvvm

    libMIOpen libamd_comgr libamd_smi libamdhip64 libamdocl libaotriton libdrm_amdgpu libhipblas
    libhipdnn libhipfft libhipfile libhiprand libhiprtc libhipsolver libhipsparse libhiptensor
    libhsa- libhsakmt librccl librocal. librocalution librocblas librocdecode librocfft librocjpeg
    librocm librocprof librocrand librocroller librocshmem librocsolver librocsparse libroctracer
    libroctx

    libsycl libur_ libze_";

/// torch's own, and those that its wheels hold and load.
const TORCH: &str = "libtorch libc10 libcaffe2_ libshm. libgomp. libmagma.";

pub fn is_gpu_runtime(library: &str) -> bool {
    GPU.split_whitespace().any(|prefix| library.starts_with(prefix))
}

pub fn comes_with_torch(library: &str) -> bool {
    TORCH.split_whitespace().any(|prefix| library.starts_with(prefix))
}

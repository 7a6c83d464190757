/* One GPU, as every part of the plug-in uses it: the stream that ops run on, and the record of what went wrong. */
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "backend/backend.h"
}

struct cublasLtContext;

/* kernels/probe.cu: Context.compiled_for, on the current GPU. */
cudaError_t find_loaded_architecture(int *compiled_for);

struct Context {
    Backend *backend = nullptr;
    int number = 0;
    int compiled_for = 0; /* __CUDA_ARCH__ / 10 of the loaded kernels: 70, 75, 80, or 90, which is always sm_90a */
    int multiprocessors = 0;
    cudaStream_t stream = nullptr;
    cublasLtContext *blas = nullptr;
    void *blas_workspace = nullptr;

    bool has_failed() const
    {
        return backend->fault.kind != ERROR_NONE;
    }

    /* Only the first failure is kept: the later ones follow from it. */
    bool fail(const char *doing, const char *reason) const
    {
        if (has_failed())
            return false;
        error_set(&backend->fault, ERROR_FAILURE, "GPU %d failed while %s: %s", number, doing, reason);
        if (backend->watcher)
            backend->watcher->notice(backend->watcher, &backend->fault);
        return false;
    }

    bool check(cudaError_t status, const char *doing) const
    {
        return status == cudaSuccess || fail(doing, cudaGetErrorString(status));
    }

    /* For ordering alone, which is quicker than an event that keeps the time. */
    cudaEvent_t new_event() const
    {
        cudaEvent_t event = nullptr;
        check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
        return event;
    }

    /* What `later` is given from now on waits for what `earlier` has been given so far. */
    void order(cudaStream_t earlier, cudaStream_t later, cudaEvent_t event) const
    {
        check(cudaEventRecord(event, earlier), "ordering its streams");
        check(cudaStreamWaitEvent(later, event, 0), "ordering its streams");
    }

    /* As Backend.copy. */
    void copy(Tensor from, Tensor to, cudaStream_t on) const
    {
        int64_t size = dtype_size(to.type), width = to.cols * size, rows = to.rows;
        if (rows == 0 || width == 0 || from.data == to.data)
            return;
        check(from.data ? cudaMemcpy2DAsync(to.data, to.stride * size, from.data, from.stride * size, width, rows,
                                            cudaMemcpyDeviceToDevice, on)
                        : cudaMemset2DAsync(to.data, to.stride * size, 0, width, rows, on),
              "copying a tensor");
    }
};

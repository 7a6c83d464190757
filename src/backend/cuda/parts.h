/* The back end, with all of its parts. */
#pragma once

#include <atomic>

#include "backend/cuda/queue.h"
#include "backend/cuda/uploads.h"

struct Gpu : Backend {
    Context context;
    Uploads uploads{context};
    Queue queue{context};
    cudaStream_t link_stream = nullptr;
    std::atomic<const char *> link_fault{nullptr}; /* set by a link's watchdog thread, before it aborts the link */
    std::vector<cudaEvent_t> marks;                /* kept for the next trace */
    size_t marks_made = 0;
    std::string name, arithmetic;

    Gpu() : Backend{}
    {
    }

    /* An aborted transfer ends as if it had succeeded, so this follows every wait whose results are used. */
    void check_links() const
    {
        if (const char *reason = link_fault)
            context.fail("exchanging tensors (NCCL_DEBUG=WARN tells more)", reason);
    }

    /* CUDA's current GPU belongs to the thread, and the caller's own code may have chosen another. */
    static Gpu &enter(Backend *self)
    {
        Gpu &gpu = *static_cast<Gpu *>(self);
        gpu.context.check(cudaSetDevice(gpu.context.number), "being selected");
        gpu.check_links();
        return gpu;
    }

    /* For whoever uses the GPU's stream directly: at most one of the two has anything waiting. */
    static Gpu &enter_in_order(Backend *self)
    {
        Gpu &gpu = enter(self);
        gpu.uploads.send();
        gpu.queue.send();
        return gpu;
    }
};

/* nccl.cc: loads NCCL, and gives the back end its new_link_id() and join(). */
bool offer_links(Gpu &gpu, Error *err);

/* Ops wait here until there is a segment of them, or something else needs the stream. That lets one launch serve the
 * updates of many tensors, and a segment that keeps coming back, with the same addresses and sizes, become a CUDA
 * graph. Neither changes a bit of any result. */
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "backend/cuda/context.h"

class Queue
{
  public:
    explicit Queue(const Context &on) : context(on)
    {
    }
    Queue(const Queue &) = delete;
    ~Queue();

    void add(const Op &op, void *scratch);
    /* Puts the waiting ops on the GPU's stream. */
    void send();

  private:
    struct Segment {
        int sightings = 0;
        cudaGraphExec_t graph = nullptr;
    };

    void launch_ops();
    cudaGraphExec_t capture_ops();
    void forget_segments();

    const Context &context;
    std::vector<Op> ops;
    void *ops_scratch = nullptr;
    std::string signature; /* all that the launches of `ops` depend on */
    std::unordered_map<std::string, Segment> segments;
};

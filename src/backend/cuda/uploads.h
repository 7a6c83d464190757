/* Copies to the GPU that neither the host nor the ops wait for. The bytes are packed into pinned memory, cross the bus
 * on a stream of their own while earlier ops still run, and are put in their places when their turn comes. */
#pragma once

#include <vector>

#include "backend/cuda/context.h"

class Uploads
{
  public:
    explicit Uploads(const Context &on) : context(on)
    {
    }
    Uploads(const Uploads &) = delete;
    ~Uploads();

    void open();
    void add(char *to, const char *host, int64_t bytes);
    /* Puts what has been added on the GPU's stream. */
    void send();

  private:
    /* The host may be this many parcels ahead of the GPU. */
    static constexpr int PARCELS = 16;
    static constexpr int64_t PARCEL_BYTES = 2 * MIB;

    struct Piece {
        char *to;
        int64_t offset, bytes;
    };

    const Context &context;
    cudaStream_t stream = nullptr;
    char *pinned = nullptr, *landed = nullptr; /* PARCELS of each, used in turn */
    cudaEvent_t arrived = nullptr, unpacked[PARCELS] = {};
    int parcel = 0;
    int64_t filled = 0;
    std::vector<Piece> pieces;
};

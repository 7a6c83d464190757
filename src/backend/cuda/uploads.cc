#include "backend/cuda/uploads.h"

#include <cstring>

void Uploads::open()
{
    context.check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    context.check(cudaHostAlloc(&pinned, PARCELS * PARCEL_BYTES, cudaHostAllocDefault), "pinning memory");
    context.check(cudaMalloc(&landed, PARCELS * PARCEL_BYTES), "making room for inputs");
    arrived = context.new_event();
    for (cudaEvent_t &event : unpacked)
        event = context.new_event();
}

Uploads::~Uploads()
{
    for (cudaEvent_t event : unpacked)
        if (event)
            cudaEventDestroy(event);
    if (arrived)
        cudaEventDestroy(arrived);
    if (stream)
        cudaStreamDestroy(stream);
    cudaFree(landed);
    cudaFreeHost(pinned);
}

void Uploads::add(char *to, const char *host, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        if (filled == PARCEL_BYTES)
            send();
        if (filled == 0 && !context.check(cudaEventSynchronize(unpacked[parcel]), "working"))
            return;
        Piece piece = {to + done, parcel * PARCEL_BYTES + filled, min64(bytes - done, PARCEL_BYTES - filled)};
        memcpy(pinned + piece.offset, host + done, piece.bytes);
        pieces.push_back(piece);
        done += piece.bytes;
        filled += piece.bytes;
    }
}

void Uploads::send()
{
    if (pieces.empty())
        return;
    int64_t start = parcel * PARCEL_BYTES;
    context.check(cudaMemcpyAsync(landed + start, pinned + start, filled, cudaMemcpyHostToDevice, stream),
                  "taking inputs");
    context.order(stream, context.stream, arrived);
    for (const Piece &piece : pieces)
        context.check(
            cudaMemcpyAsync(piece.to, landed + piece.offset, piece.bytes, cudaMemcpyDeviceToDevice, context.stream),
            "placing inputs");
    context.check(cudaEventRecord(unpacked[parcel], context.stream), "placing inputs");
    pieces.clear();
    filled = 0;
    parcel = (parcel + 1) % PARCELS;
}

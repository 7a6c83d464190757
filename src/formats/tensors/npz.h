/* What numpy.savez() makes of unnamed arrays: an uncompressed ZIP archive of arr_0.npy, arr_1.npy..., each
 *
 *     | \x93NUMPY | major | minor | N: 2 bytes, or 4 from version 2 | N bytes of header | the elements |
 *
 * where the header reads {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }. NumPy has no bf16, so JAX's is
 * stored as the opaque type V2. */
#pragma once

#include "formats/tensors/tensors.h"
#include "formats/zip.h"

typedef struct {
    TensorInfo info; /* without a name; 64-bit integers are TYPE_U64 */
    bool column_major;
    int number; /* in its file */
    int64_t header_bytes;
} NpzArray;
typedef ARRAY(NpzArray) NpzArrays;

/* Appends the file's arrays, by number. Each is checked against the size of its member. */
bool npz_list(const char *path, NpzArrays *arrays, Error *err);

int64_t npz_bytes(const TensorInfo *info);

/* The elements as they are stored, checked against the archive's CRC. */
bool npz_read(const char *path, const NpzArray *array, void *elements, Error *err);

/* Adds array `number`, whose elements are in row-major order. */
bool npz_write(ZipWriter *zip, int number, const TensorInfo *info, const void *elements, Error *err);

/* Rows of a table, by id. */
#include "backend/cuda/kernels/stored.h"

void run_embedding(Call &call)
{
    Stored table = call.in[EMBEDDING_TABLE];
    View ids = call.in[EMBEDDING_IDS], out = call.out[0];
    int64_t first_id = call.attributes.first_id;
    for_each_quad(call, out.rows, out.cols, [=] __device__(int row, int col) {
        int64_t id = ids.at<int32_t>(row) - first_id;
        out.store(row, col, id >= 0 && id < table.rows ? table.quad(id, col) : Quad{});
    });
}

void run_scatter(Call &call)
{
    View x = call.in[SCATTER_X], ids = call.in[SCATTER_IDS], table = call.out[0];
    for_each_quad(call, x.rows, x.cols,
                  [=] __device__(int row, int col) { table.store(ids.at<int32_t>(row), col, x.load(row, col)); });
}

/* A row of dy and the table's row that it adds to, which sort in the order that the sums take. */
struct Entry {
    static constexpr uint32_t NO_ID = UINT32_MAX;
    uint32_t row, id;

    DEVICE bool operator<(Entry other) const
    {
        return id != other.id ? id < other.id : row < other.row;
    }
};

/* A merge sort in which every entry finds its own place: it counts the entries of the other run that are below it. */
const Entry *sorted_entries(Call &call, View ids, int table_rows)
{
    int64_t count = ids.rows, first_id = call.attributes.first_id;
    Entry *from = call.take<Entry>(count), *to = call.take<Entry>(count);
    for_each_index(call, count, [=] __device__(int64_t row) {
        int64_t id = ids.at<int32_t>(row) - first_id;
        from[row] = {(uint32_t)row, id >= 0 && id < table_rows ? (uint32_t)id : Entry::NO_ID};
    });
    for (int64_t run = 1; run < count; run *= 2, std::swap(from, to)) {
        for_each_index(call, count, [=] __device__(int64_t place) {
            Entry entry = from[place];
            int64_t own = place & -run, other = own ^ run, below = 0;
            for (int64_t step = run; step > 0; step /= 2)
                if (below + step <= run && other + below + step <= count && from[other + below + step - 1] < entry)
                    below += step;
            to[(own & other) + (place - own) + below] = entry;
        });
    }
    return from;
}

/* Few enough that a frequent token does not leave one thread with thousands of rows to add. */
constexpr int PIECE = 64;

/* Of the entries from `first` that have its id, to the end of its piece at most. */
static DEVICE Quad sum_of_run(const View &dy, const Entry *entries, int first, int col)
{
    Quad sum = {};
    int end = Smaller()(dy.rows, (first / PIECE + 1) * PIECE);
    for (int place = first; place < end && entries[place].id == entries[first].id; place++)
        sum.add(dy.load(entries[place].row, col));
    return sum;
}

/* Atomics would add in a different order each time. Instead the rows are sorted by id, and cut into fixed pieces. The
 * run that opens each piece is summed first; then the first entry of an id adds up its own run and those openings. */
void run_embedding_grad(Call &call)
{
    View dy = call.in[EMBEDDING_GRAD_DY], out = call.out[0],
         openings = call.take_matrix(ceil_div(dy.rows, PIECE), dy.cols);
    const Entry *entries = sorted_entries(call, call.in[EMBEDDING_GRAD_IDS], out.rows);
    convert(call, call.in[EMBEDDING_GRAD_ADDEND], call.out[0]);
    for_each_quad(call, openings.rows, dy.cols, [=] __device__(int piece, int col) {
        if (piece > 0 && entries[piece * PIECE - 1].id == entries[piece * PIECE].id)
            openings.store(piece, col, sum_of_run(dy, entries, piece * PIECE, col));
    });
    for_each_quad(call, dy.rows, dy.cols, [=] __device__(int place, int col) {
        uint32_t id = entries[place].id;
        if (id == Entry::NO_ID || (place > 0 && entries[place - 1].id == id))
            return;
        Quad sum = sum_of_run(dy, entries, place, col);
        for (int piece = place / PIECE + 1; piece < openings.rows && entries[piece * PIECE].id == id; piece++)
            sum.add(openings.load(piece, col));
        sum.add(out.load(id, col));
        out.store(id, col, sum);
    });
}

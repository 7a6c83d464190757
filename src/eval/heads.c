#include "eval/heads.h"

#include "graph/compile.h"

Program *heads_compile(Backend *backend, const Model *model, const Sharding *sharding, int64_t tokens,
                       ModelInputs *inputs)
{
    Graph *g = graph_new();
    *inputs = inputs_through_model(g, model, 1, (ExampleLimits){tokens, 1}, false);
    Value wanted[] = {inputs->logits.tokens, inputs->logits.operators, inputs->logits.classes};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (present(wanted[i]))
            graph_keep(g, wanted[i]);
    return graph_compile(g, backend, (CompileOptions){.sharding = sharding});
}

static bool place(Program *program, GeneratorSetup setup, DeviceBlock **allocated, Error *err)
{
    const DeviceBlock *arena = setup.shared_arena;
    if (!arena || arena->bytes < program_arena_bytes(program))
        arena = *allocated =
            device_block_new(setup.weights->block->backend, program_arena_bytes(program), "answering", err);
    bool placed = arena && program_place(program, arena, setup.weights, NULL, err);
    if (!setup.split.mesh)
        return placed;
    program_attach(program, setup.split.links, NULL);
    return mesh_all_succeed(setup.split.mesh, placed, err);
}

bool heads_start(Program *program, const ModelInputs *inputs, GeneratorSetup setup, DeviceBlock **allocated, Error *err)
{
    Mesh *mesh = setup.split.mesh;
    int64_t tokens = program_graph(program)->extents.items[inputs->source].longest;
    if (mesh && mesh_proceed(mesh))
        BROADCAST(mesh, tokens);
    if (!place(program, setup, allocated, err))
        return false;
    program_lead(program, mesh);
    return true;
}

void heads_follow(GeneratorSetup setup, Interrupt *interrupt)
{
    Mesh *mesh = setup.split.mesh;
    for (int64_t tokens = 0; mesh && mesh_decide(mesh, false);) {
        BROADCAST(mesh, tokens);
        AUTO(DeviceBlock) *allocated = NULL;
        AUTO(Program) *program =
            heads_compile(setup.weights->block->backend, setup.model, setup.split.sharding, tokens, &(ModelInputs){0});
        if (place(program, setup, &allocated, &(Error){0})) /* rank 0 reports a failure */
            program_follow(program, mesh, interrupt);
    }
}

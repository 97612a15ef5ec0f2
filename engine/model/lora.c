/* Brings a LoRA to the device. Where a projection stacks several modules, their factors become one pair: the
 * shrinking ones are stacked too, and each module's share of the expanding one is zero outside its own rows.
 * The scales go into the expanding one. */
#include <stdlib.h>
#include <string.h>

#include "engine/model/adapter.h"
#include "engine/model/layout.h"

typedef struct {
    lora_module module;
    int first_rank; /* in its projection */
} adapted_part;

typedef struct {
    model_adapter *adapter;
    const model_weights *weights;
    const op_table *ops;
    peft_folder *source;
    adapted_part *parts;      /* one for each of the model's */
    adapter_weights *entries; /* one for each projection that can be adapted */
    uploader *up;
    stk_error *err;
} lora_job;

static bool find_module(const lora_job *self, const weight_part *part, lora_module *found)
{
    int rows = part->stored_rows ? part->stored_rows : part->row_count;
    for (const char *const *prefix = family_prefixes(part->family); *prefix && !found->shrink; prefix++) {
        for (int i = 0; !found->shrink && family_tensor_name(part->family, part->role, i); i++) {
            char name[PART_NAME_BYTES];
            part_name(name, *prefix, family_tensor_name(part->family, part->role, i), part);
            if (!peft_find_module(self->source, name, rows, part_stored_columns(part), found, self->err))
                return false;
        }
    }
    return true;
}

/* The parts that one module makes up in a projection share its ranks. */
static bool bind_part(const lora_job *self, size_t index)
{
    const weight_part *parts = self->weights->parts;
    const projection *owner = parts[index].owner;
    adapted_part *own = &self->parts[index];
    for (size_t i = index; i-- > 0 && parts[i].layer == parts[index].layer;) {
        if (parts[i].owner == owner && parts[i].role == parts[index].role) {
            *own = self->parts[i];
            return true;
        }
    }
    if (!find_module(self, &parts[index], &own->module))
        return false;
    if (own->module.shrink && owner->weight.rows % WIDTH_UNIT != 0 && strcmp(self->ops->name, "cpu") != 0)
        return FAIL(
            self->err, STK_UNSUPPORTED,
            "on a GPU an adapted projection's width must be a multiple of %d, not %d; use --device cpu",
            WIDTH_UNIT, owner->weight.rows);
    adapter_weights *entry = &self->entries[owner->adapted_index];
    own->first_rank = (int)entry->rank;
    entry->rank += owner->weight.data ? own->module.rank : 0; /* or else the layer is another rank's */
    self->adapter->info.rank = MAX(self->adapter->info.rank, own->module.rank);
    return true;
}

/* An adapter for a base of the same widths and fewer layers ends early. */
static bool check_depth(const lora_job *self)
{
    uint64_t roles = 0;
    int last_layer = 0;
    for (size_t i = 0; i < self->weights->part_count; i++) {
        const weight_part *part = &self->weights->parts[i];
        if (self->parts[i].module.shrink) {
            roles |= ROLE_BIT(part->role);
            last_layer = part->layer;
        }
    }
    for (size_t i = 0; peft_targets_all_layers(self->source) && i < self->weights->part_count; i++) {
        const weight_part *part = &self->weights->parts[i];
        if (part->owner && part->layer > last_layer && (roles & ROLE_BIT(part->role)))
            return FAIL(self->err, STK_INVALID,
                        "it is an adapter for another base model: it has %d layers, and this model %d",
                        last_layer + 1, self->adapter->owner->info.layer_count);
    }
    return true;
}

static bool bind_parts(const lora_job *self)
{
    for (size_t i = 0; i < self->weights->part_count; i++)
        if (self->weights->parts[i].owner && !bind_part(self, i))
            return false;
    return peft_check_all_used(self->source, self->err) && check_depth(self);
}

/* With a NULL base it only finds the size. */
static size_t lay_out(const lora_job *self, char *base)
{
    arena memory = {.base = base};
    for (int i = 0; i < self->weights->adaptable_count; i++) {
        const projection *adapted = self->weights->adaptable[i];
        adapter_weights *entry = &self->entries[i];
        entry->rank = ROUND_UP(entry->rank, ADAPTER_RANK_UNIT);
        size_t bytes = entry->rank * dtype_bytes(adapted->weight.type);
        entry->shrink = arena_take(&memory, bytes * adapted->weight.columns);
        entry->expand = arena_take(&memory, bytes * adapted->weight.rows);
        int *most = &self->adapter->ranks[adapted->adapted];
        *most = MAX(*most, (int)entry->rank);
    }
    return memory.used_bytes;
}

/* The caller frees `shrink` and `expand`. */
typedef struct {
    const stored_tensor *source;
    float *shrink;
    float *expand;
} module_values;

static bool read_module(module_values *self, const lora_module *module, stk_error *err)
{
    if (self->source == module->shrink)
        return true;
    free(self->shrink);
    free(self->expand);
    self->source = module->shrink;
    self->shrink = peft_read_matrix(module->shrink, err);
    self->expand = self->shrink ? peft_read_matrix(module->expand, err) : NULL;
    return self->expand != NULL;
}

static void place_part(const weight_part *part, const adapted_part *own, const module_values *values,
                       float *shrink, float *expand)
{
    size_t rank = (size_t)own->module.rank;
    size_t columns = (size_t)part->column_count;
    for (size_t i = 0; i < rank; i++) {
        memcpy(shrink + (own->first_rank + i) * columns,
               values->shrink + i * part_stored_columns(part) + part->first_stored_column,
               columns * sizeof *shrink);
        float *line = expand + (own->first_rank + i) * part->target->rows + part->first_row;
        for (int row = 0; row < part->row_count; row++)
            line[row] = own->module.scale *
                        values->expand[(part->first_stored_row + row * part_row_step(part)) * rank + i];
    }
}

static bool gather(const lora_job *self, const projection *adapted, float *shrink, float *expand)
{
    module_values values = {0};
    bool read = true;
    for (size_t i = 0; read && i < self->weights->part_count; i++) {
        if (self->weights->parts[i].owner != adapted || self->weights->parts[i].absent ||
            !self->parts[i].module.shrink)
            continue;
        read = read_module(&values, &self->parts[i].module, self->err);
        if (read)
            place_part(&self->weights->parts[i], &self->parts[i], &values, shrink, expand);
    }
    free(values.shrink);
    free(values.expand);
    return read;
}

static void send_values(const lora_job *self, const void *target, dtype type, const float *values,
                        size_t count)
{
    size_t bytes = dtype_bytes(type);
    for (size_t done = 0; done < count; done += UPLOAD_BYTES / bytes) {
        size_t run = MIN(count - done, UPLOAD_BYTES / bytes);
        dtype_convert(self->ops->upload_buffer(self->up), type, values + done, DTYPE_F32, run);
        self->ops->upload_bytes(self->up, (char *)target + done * bytes, run * bytes);
    }
}

static bool send_projection(const lora_job *self, int index)
{
    const projection *adapted = self->weights->adaptable[index];
    const adapter_weights *entry = &self->entries[index];
    adapter_weights *row = self->adapter->owner->adapter_table + (size_t)index * MAX_ADAPTERS;
    memcpy(self->ops->upload_buffer(self->up), entry, sizeof *entry);
    self->ops->upload_bytes(self->up, row + self->adapter->place, sizeof *entry);
    if (entry->rank == 0)
        return true;
    size_t shrink_count = entry->rank * adapted->weight.columns;
    size_t expand_count = entry->rank * adapted->weight.rows;
    float *values = calloc(shrink_count + expand_count, sizeof *values);
    bool gathered = values ? gather(self, adapted, values, values + shrink_count) : FAIL_NO_MEMORY(self->err);
    if (gathered) {
        send_values(self, entry->shrink, adapted->weight.type, values, shrink_count);
        send_values(self, entry->expand, adapted->weight.type, values + shrink_count, expand_count);
    }
    free(values);
    return gathered;
}

static bool send_projections(lora_job *self)
{
    device *dev = self->adapter->owner->target.dev;
    region *memory = &self->adapter->memory;
    size_t bytes = lay_out(self, NULL);
    if (!self->ops->region_reserve(dev, memory, bytes, self->err) ||
        !self->ops->region_resize(dev, memory, bytes, self->err))
        return false;
    self->adapter->info.bytes = memory->committed_bytes;
    lay_out(self, memory->base);
    self->up = self->ops->uploader_open(dev, self->err);
    if (!self->up)
        return false;
    bool sent = true;
    for (int i = 0; sent && i < self->weights->adaptable_count; i++)
        sent = send_projection(self, i);
    return self->ops->uploader_close(self->up, sent ? self->err : NULL) && sent;
}

bool lora_load(model_adapter *self, peft_folder *source, stk_error *err)
{
    const model_weights *weights = &self->owner->weights;
    lora_job job = {
        .adapter = self,
        .weights = weights,
        .ops = self->owner->target.ops,
        .source = source,
        .parts = calloc(weights->part_count, sizeof *job.parts),
        .entries = calloc((size_t)weights->adaptable_count, sizeof *job.entries),
        .err = err,
    };
    bool loaded = job.parts && job.entries ? bind_parts(&job) && send_projections(&job) : FAIL_NO_MEMORY(err);
    free(job.parts);
    free(job.entries);
    return loaded;
}

/* `stoker bench kernels` and `stoker tune`: single ops at a model's shapes, on random data. */
#include "engine/tools.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"

static int print_times_as_json(const tools_kernel_time *times, int count, double bandwidth, double rate)
{
    json_t *rows = json_array();
    for (const tools_kernel_time *time = times; time < times + count; time++) {
        json_t *row = json_pack("{ss si si sf sf sf}", "kernel", time->kernel, "batch_size", time->batch_size,
                                "context_length", time->context_length, "seconds", time->seconds,
                                "operations_per_second", time->operations / time->seconds, "bytes_per_second",
                                time->bytes / time->seconds);
        if (json_array_append_new(rows, row) != 0) {
            json_decref(rows);
            return print_json_result(NULL);
        }
    }
    return print_json_result(json_pack("{sf sf so}", "read_bytes_per_second", bandwidth,
                                       "product_operations_per_second", rate, "kernels", rows));
}

static int print_times(const tools_kernel_time *times, int count, double bandwidth, double rate)
{
    printf(
        "The device reads %.1f GB/s and multiplies at %.0f GFLOP/s.\n\n%-18s %6s %8s %12s %10s %7s %9s %7s\n",
        bandwidth / 1e9, rate / 1e9, "", "batch", "context", "microseconds", "GFLOP/s", "share", "GB/s",
        "share");
    for (const tools_kernel_time *time = times; time < times + count; time++)
        printf("%-18s %6d %8.0d %12.1f %10.0f %6.1f%% %9.1f %6.1f%%\n", time->kernel, time->batch_size,
               time->context_length, time->seconds * 1e6, time->operations / time->seconds / 1e9,
               100 * time->operations / time->seconds / rate, time->bytes / time->seconds / 1e9,
               100 * time->bytes / time->seconds / bandwidth);
    return finish_output();
}

int bench_kernels_command(invocation *call)
{
    stk_error err;
    tools_kernel_time times[TOOLS_MAX_TIMES];
    double bandwidth = 0;
    tools_products products = {0};
    int count = 0;
    call->chosen.model.source = call->arguments[0];
    stk_engine *engine = stk_engine_open(&call->chosen.engine, &err);
    if (engine && tools_measure_read_bandwidth(engine, &bandwidth, &err) &&
        tools_measure_products(engine, &call->chosen.model, &products, &err))
        count = tools_time_kernels(engine, &call->chosen.model, times, &err);
    stk_engine_close(engine);
    if (count == 0)
        return report_failure(&err);
    return call->chosen.json ? print_times_as_json(times, count, bandwidth, products.operations_per_second)
                             : print_times(times, count, bandwidth, products.operations_per_second);
}

static void show_tuned_size(void *context, const tools_tuned_size *found)
{
    (void)context;
    print_note("batch of %4d: the best of %d variants takes %7.1f us, and the default %7.1f",
               found->batch_size, found->variant_count, found->seconds * 1e6, found->untuned_seconds * 1e6);
}

int tune_command(invocation *call)
{
    stk_error err;
    char path[PATH_MAX];
    call->chosen.model.source = call->arguments[0];
    stk_engine *engine = stk_engine_open(&call->chosen.engine, &err);
    bool tuned = engine && tools_tune_experts(engine, &call->chosen.model, show_tuned_size, NULL, path, &err);
    stk_engine_close(engine);
    if (!tuned)
        return report_failure(&err);
    printf("%s\n", path);
    return finish_output();
}

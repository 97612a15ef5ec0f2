/* NCCL's exchanges, as far as one card allows: in a team of one, each is a copy. */
#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

enum {
    WIDTH = 4096
};

/* A kernel feeds the exchanges and another reads them, so they must keep their place in the stream. */
static void queue_round(ops_rig *rig, team *members, norm_weights norm, const float *input, float *rows)
{
    static const size_t counts[] = {WIDTH};
    float *normed = rows;
    float *gathered = normed + WIDTH;
    float *scattered = gathered + WIDTH;
    float *result = scattered + WIDTH;
    rig->ops->norm(rig->dev, &(norm_args){1, WIDTH, input, norm, false, normed});
    rig->ops->exchange(rig->dev, members,
                       &(exchange_args){.kind = EXCHANGE_SUM, .target = normed, .count = WIDTH});
    rig->ops->exchange(rig->dev, members,
                       &(exchange_args){EXCHANGE_GATHER, normed, gathered, .counts = counts});
    rig->ops->exchange(rig->dev, members,
                       &(exchange_args){EXCHANGE_SCATTER_SUM, gathered, scattered, .counts = counts});
    rig->ops->norm(rig->dev, &(norm_args){1, WIDTH, scattered, norm, false, result});
}

static void check_rounds(ops_rig *rig, team *members, bool recorded)
{
    stk_error err;
    rig_level level = rig_begin(rig, "exchanges %s", recorded ? "in a graph" : "at once");
    rig_norm norm = rig_put_norm(rig, NORM_RMS, WIDTH, false);
    float *input = rig_filled(rig, WIDTH * sizeof(float), RIG_POISON);
    float *rows = rig_filled(rig, sizeof(float) * 4 * WIDTH, RIG_POISON);
    graph *round = NULL;
    if (recorded) {
        rig->ops->graph_begin(rig->dev);
        queue_round(rig, members, norm.device, input, rows);
        round = rig->ops->graph_end(rig->dev, &err);
        require(round, "%s", err.message);
    }
    for (int turn = 0; turn < 3; turn++) {
        float *values = rig_random(rig, WIDTH, 1, DTYPE_F32);
        rig_write(rig, input, values, WIDTH * sizeof(float));
        if (round)
            rig->ops->graph_launch(rig->dev, round);
        else
            queue_round(rig, members, norm.device, input, rows);
        const float *result = rig_get_floats(rig, rows + (size_t)3 * WIDTH, WIDTH, DTYPE_F32);
        double expected[WIDTH];
        reference_norm(&norm.host, values, WIDTH, expected);
        for (int i = 0; i < WIDTH; i++)
            values[i] = (float)expected[i];
        reference_norm(&norm.host, values, WIDTH, expected);
        for (int i = 0; i < WIDTH; i++)
            rig_expect_near(rig, result[i], expected[i], 1e-5, turn, i);
    }
    rig_expect(rig, rig->ops->team_check(members, &err), "the team has failed");
    if (round)
        rig->ops->graph_free(rig->dev, round);
    rig_end(rig, level);
}

static void team_cases(ops_rig *rig)
{
    stk_error err;
    team_name name;
    require(rig->ops->team_join, "the CUDA plug-in was built without nccl.h");
    require(rig->ops->team_name_make(&name, &err), "%s", err.message);
    team *members = rig->ops->team_join(rig->dev, &name, 0, 1, &err);
    require(members, "%s", err.message);
    check_rounds(rig, members, false);
    check_rounds(rig, members, true);
    rig->ops->team_leave(rig->dev, members, false);
}

static void test_a_team_of_one(void **state)
{
    (void)state;
    rig_run_on_gpu(team_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_team_of_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

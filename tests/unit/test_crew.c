/* The helper threads that share a list of jobs. */
#include "tests/unit/check.h"

#include <pthread.h>

#include "base/crew.h"

enum {
    MOST_JOBS = 200,
    HELPERS = 3
};

static void count_run(void *context, int index)
{
    ((int *)context)[index]++;
}

static void each_job_runs_once_before_the_call_returns(void **state)
{
    (void)state;
    crew *helpers = crew_create(HELPERS, "test", NULL);
    require(helpers, "no threads");
    for (int count = 0; count <= MOST_JOBS; count++) {
        int runs[MOST_JOBS] = {0};
        crew_run(helpers, count, 1 + count % 4, count_run, runs);
        for (int index = 0; index < MOST_JOBS; index++)
            assert_int_equal(runs[index], index < count);
    }
    crew_free(helpers);
}

static void meet(void *context, int index)
{
    (void)index;
    pthread_barrier_wait(context);
}

static void jobs_run_side_by_side(void **state)
{
    (void)state;
    crew *helpers = crew_create(HELPERS, "test", NULL);
    require(helpers, "no threads");
    pthread_barrier_t everyone;
    assert_int_equal(pthread_barrier_init(&everyone, NULL, HELPERS + 1), 0);
    crew_run(helpers, HELPERS + 1, 1, meet, &everyone);
    assert_int_equal(pthread_barrier_destroy(&everyone), 0);
    crew_free(helpers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_job_runs_once_before_the_call_returns),
        cmocka_unit_test(jobs_run_side_by_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

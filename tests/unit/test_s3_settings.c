/* Where requests for a bucket would go, and with which keys. No request is made. */
#include "tests/unit/check.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/weights/s3_settings.h"

static s3_settings settings;
static stk_error err;

/* With no other variables than those given, as NAME=VALUE. */
static bool read_with(const char *config, char *const *variables)
{
    char path[] = "/tmp/stoker-test-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, config, strlen(config)), strlen(config));
    close(file);
    clearenv();
    setenv("AWS_CONFIG_FILE", path, 1);
    for (; *variables; variables++)
        putenv(*variables);
    bool ok = s3_settings_read(&settings, &err);
    unlink(path);
    return ok;
}

#define READ(config, ...) read_with(config, (char *const[]){__VA_ARGS__, NULL})

static void assert_url(const char *bucket, const char *expected)
{
    char url[256];
    assert_true(s3_bucket_url(&settings, bucket, url, sizeof url));
    assert_string_equal(url, expected);
}

static void the_url_follows_the_region_and_the_endpoint(void **state)
{
    (void)state;
    assert_true(READ("", NULL));
    assert_string_equal(settings.key_id, "");
    assert_url("models", "https://models.s3.us-east-1.amazonaws.com");
    assert_true(READ("[default]\nregion = eu-west-1\n", NULL));
    assert_url("my.models", "https://s3.eu-west-1.amazonaws.com/my.models");
    assert_true(READ("[default]\nregion = eu-west-1\n", "AWS_DEFAULT_REGION=a", "AWS_REGION=cn-north-1"));
    assert_url("models", "https://models.s3.cn-north-1.amazonaws.com.cn");
    assert_true(READ("[default]\nendpoint_url = http://c\n", "AWS_ENDPOINT_URL=http://b:9000/"));
    assert_url("models", "http://b:9000/models");
    assert_true(READ("", "AWS_ENDPOINT_URL=http://b", "AWS_ENDPOINT_URL_S3=http://a"));
    assert_url("models", "http://a/models");
}

static void the_keys_all_come_from_one_place(void **state)
{
    (void)state;
    const char *config =
        "[default]\r\naws_access_key_id = wrong\r\n"
        "[profile work]\r\n# region = no\r\nAWS_Access_Key_Id=id\r\ns3 =\r\n  region = no\r\n"
        "aws_secret_access_key = a/b=\r\naws_session_token = token\r\n[other]\r\nregion = no";
    assert_true(READ(config, "AWS_PROFILE=work"));
    assert_string_equal(settings.key_id, "id");
    assert_string_equal(settings.secret, "a/b=");
    assert_string_equal(settings.token, "token");
    assert_string_equal(settings.region, "us-east-1");
    assert_true(READ(config, "AWS_PROFILE=work", "AWS_ACCESS_KEY_ID=x", "AWS_SECRET_ACCESS_KEY=y"));
    assert_string_equal(settings.secret, "y");
    assert_string_equal(settings.token, "");
}

static void assert_refused(bool ok, const char *cause)
{
    assert_false(ok);
    require(strstr(err.message, cause), "%s", err.message);
}

static void what_cannot_be_followed_is_refused(void **state)
{
    (void)state;
    assert_refused(READ("", "AWS_ACCESS_KEY_ID=x"), "both");
    assert_refused(READ("[default]\naws_access_key_id = x", NULL), "needs aws_access_key_id and");
    assert_refused(READ("[default]", "AWS_PROFILE=work"), "AWS_PROFILE names work");
    assert_refused(READ("[default]\nsso_session = x", NULL), "uses sso_session");
    assert_refused(READ("", "AWS_REGION=example.org/"), "not the name of a region");
    assert_refused(READ("", "AWS_ENDPOINT_URL=file:///etc"), "must start with https://");
    assert_refused(READ("", "AWS_ACCESS_KEY_ID=x", "AWS_SECRET_ACCESS_KEY=y", "AWS_SESSION_TOKEN=a\nb"),
                   "control character");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_url_follows_the_region_and_the_endpoint),
        cmocka_unit_test(the_keys_all_come_from_one_place),
        cmocka_unit_test(what_cannot_be_followed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

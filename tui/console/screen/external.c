/* Runs the editor and the clipboard's helpers. Text reaches them in a file, never on a command line. */
#include "tui/console/screen/external.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "tui/console/screen/terminal.h"

#define DRAFT_SUFFIX ".md"

enum {
    MAX_DRAFT_BYTES = 16 << 20,
    SIDE_WORK_MILLISECONDS = 20
};

/* Gives the child's status, or -1. */
static int wait_for(pid_t child, const side_work *meanwhile)
{
    int status = -1;
    for (pid_t ended; (ended = waitpid(child, &status, meanwhile ? WNOHANG : 0)) != child;) {
        if (ended < 0 && errno != EINTR)
            return -1;
        if (meanwhile) {
            meanwhile->run(meanwhile->context);
            poll(NULL, 0, SIDE_WORK_MILLISECONDS);
        }
    }
    return status;
}

/* With an `input`, the program gets that and no terminal. Gives whether it succeeded. */
static bool run_program(const char *const *arguments, int input, const side_work *meanwhile)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t restored;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigemptyset(&restored);
    sigaddset(&restored, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &restored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    bool ok = input < 0 ||
              (posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) == 0 &&
               posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
               posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) == 0);
    pid_t child;
    ok = ok &&
         posix_spawnp(&child, arguments[0], &actions, &attributes, (char *const *)arguments, environ) == 0;
    ok = ok && wait_for(child, meanwhile) == 0;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return ok;
}

bool external_edit(const char *text, buffer *edited, const side_work *meanwhile, stk_error *err)
{
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    if (!path_join(path, folder && *folder ? folder : "/tmp", "stoker-XXXXXX" DRAFT_SUFFIX, err))
        return false;
    int descriptor = mkostemps(path, (int)strlen(DRAFT_SUFFIX), O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(err, STK_IO, "cannot create %s: %s", path, strerror(errno));
    bool ok = dprintf(descriptor, "%s", text) >= 0 ||
              FAIL(err, STK_IO, "cannot write %s: %s", path, strerror(errno));
    close(descriptor);
    if (ok) {
        /* Ctrl-Z in the editor stops this whole job, as it would without curses. */
        struct sigaction handler;
        terminal_leave();
        sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &handler);
        ok = run_program((const char *const[]){"sh", "-c", "eval \"${VISUAL:-${EDITOR:-vi}}\" '\"$1\"'", "sh",
                                               path, NULL},
                         -1, meanwhile) ||
             FAIL(err, STK_IO, "the editor failed, so the draft is unchanged; check $VISUAL and $EDITOR");
        sigaction(SIGTSTP, &handler, NULL);
        terminal_return();
    }
    if (ok && !file_read_text(path, MAX_DRAFT_BYTES, edited, err))
        return false; /* the message names the file, which stays */
    unlink(path);
    if (edited->length > 0 && edited->data[edited->length - 1] == '\n')
        buffer_truncate(edited, edited->length - 1);
    return ok;
}

static const char *copy_by_helper(const char *text, size_t length)
{
    static const struct {
        const char *variable; /* says that the helper has something to talk to */
        const char *arguments[5];
    } helpers[] = {{"WAYLAND_DISPLAY", {"wl-copy"}},
                   {"DISPLAY", {"xclip", "-selection", "clipboard"}},
                   {"DISPLAY", {"xsel", "--clipboard", "--input"}},
                   {"TMUX", {"tmux", "load-buffer", "-w", "-"}}};
    int file = memfd_create("clipboard", MFD_CLOEXEC);
    if (file < 0)
        return NULL;
    const char *used = NULL;
    bool is_written = write(file, text, length) == (ssize_t)length;
    for (size_t i = 0; is_written && !used && i < COUNT_OF(helpers); i++) {
        const char *value = getenv(helpers[i].variable);
        if (value && *value && lseek(file, 0, SEEK_SET) == 0 && run_program(helpers[i].arguments, file, NULL))
            used = helpers[i].arguments[0];
    }
    close(file);
    return used;
}

const char *external_copy(const char *text, size_t length)
{
    const char *helper = copy_by_helper(text, length);
    if (helper)
        return helper;
    unsigned char *encoded = malloc(4 * CEIL_DIV(length, 3) + 1);
    if (!encoded)
        return NULL;
    EVP_EncodeBlock(encoded, (const unsigned char *)text, (int)length);
    terminal_send("\033]52;c;");
    terminal_send((const char *)encoded);
    terminal_send("\a");
    free(encoded);
    return "the terminal (OSC 52)";
}

/* Starts and ends curses, the terminal's modes and the signal handlers. */
#include "tui/console/screen/terminal.h"

#include <curses.h>
#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/array.h"
#include "tui/console/screen/theme.h"

#define PASTE_ON "\033[?2004h"
#define MOUSE_ON "\033[?1000h\033[?1006h"
#define MODES_OFF "\033[?1006l\033[?1000l\033[?2004l"
#define ASK_BACKGROUND "\033]11;?\033\\"

enum {
    SIGNAL_STACK_BYTES = 64 << 10
};

static const int QUEUED_SIGNALS[] = {SIGWINCH, SIGTSTP, SIGCONT, SIGINT, SIGTERM, SIGHUP};
static const int FATAL_SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGQUIT, SIGTRAP};

static struct {
    SCREEN *screen;
    bool mouse;
    struct termios original;
    char rescue[256]; /* what a crash sends, when curses can no longer be trusted */
    size_t rescue_length;
    int signal_pipe[2];
    volatile sig_atomic_t is_lent;
} terminal;

static void send_bytes(const char *bytes, size_t length)
{
    while (length > 0) {
        ssize_t count = write(STDOUT_FILENO, bytes, length);
        if (count < 0 && errno != EINTR)
            return;
        bytes += MAX(count, 0);
        length -= (size_t)MAX(count, 0);
    }
}

void terminal_send(const char *bytes)
{
    send_bytes(bytes, strlen(bytes));
}

static void queue_signal(int number)
{
    int saved = errno;
    unsigned char byte = (unsigned char)number;
    /* A Ctrl-C typed into a borrower is meant for the borrower. */
    if (number != SIGINT || !terminal.is_lent)
        (void)!write(terminal.signal_pipe[1], &byte, 1);
    errno = saved;
}

static void rescue_terminal(int number)
{
    send_bytes(terminal.rescue, terminal.rescue_length);
    tcsetattr(STDIN_FILENO, TCSANOW, &terminal.original);
    raise(number);
}

static void set_handlers(void (*queued)(int), void (*fatal)(int))
{
    for (size_t i = 0; i < COUNT_OF(QUEUED_SIGNALS); i++)
        sigaction(QUEUED_SIGNALS[i], &(struct sigaction){.sa_handler = queued, .sa_flags = SA_RESTART}, NULL);
    for (size_t i = 0; i < COUNT_OF(FATAL_SIGNALS); i++)
        sigaction(FATAL_SIGNALS[i],
                  &(struct sigaction){.sa_handler = fatal, .sa_flags = (int)(SA_RESETHAND | SA_ONSTACK)},
                  NULL);
}

static void prepare_rescue(void)
{
    static const char *const capabilities[] = {"sgr0", "cnorm", "rmcup"};
    snprintf(terminal.rescue, sizeof terminal.rescue, MODES_OFF);
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        const char *sequence = tigetstr(capabilities[i]);
        size_t length = strlen(terminal.rescue);
        if (sequence && !strchr(sequence, '$')) /* which would be a delay */
            snprintf(terminal.rescue + length, sizeof terminal.rescue - length, "%s", sequence);
    }
    terminal.rescue_length = strlen(terminal.rescue);
    static char stack[SIGNAL_STACK_BYTES];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
}

/* Text is UTF-8 inside, so readline and wcwidth need a UTF-8 locale whatever the user's is. */
static character_range choose_characters(bool wants_ascii)
{
    const char *encoding = nl_langinfo(CODESET);
    if (strcmp(encoding, "UTF-8") == 0)
        return wants_ascii ? CHARACTERS_PLAIN_DECORATION : CHARACTERS_ALL;
    /* With no locale at all, as in a container, the terminal is most likely UTF-8 all the same. */
    bool is_unset = strcmp(setlocale(LC_CTYPE, NULL), "C") == 0;
    bool has_utf8 = setlocale(LC_CTYPE, "C.UTF-8") || setlocale(LC_CTYPE, "en_US.UTF-8");
    return is_unset && has_utf8 ? CHARACTERS_PLAIN_DECORATION : CHARACTERS_ASCII_ONLY;
}

static void follow_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
        resize_term(size.ws_row, size.ws_col);
    terminal_repaint();
}

bool terminal_open(const terminal_options *options, stk_error *err)
{
    character_range range = choose_characters(options->ascii);
    if (tcgetattr(STDIN_FILENO, &terminal.original) != 0 ||
        pipe2(terminal.signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return FAIL(err, STK_IO, "cannot set up the terminal: %s", strerror(errno));
    /* First, so that curses installs no handlers of its own. */
    set_handlers(queue_signal, rescue_terminal);
    const char *name = getenv("TERM");
    name = name ? name : "";
    terminal.screen = newterm(NULL, stdout, stdin);
    /* A new terminal's name is often unknown to an older machine at the far end of ssh. */
    if (!terminal.screen && *name)
        terminal.screen = newterm("xterm-256color", stdout, stdin);
    if (!terminal.screen || !tigetstr("cup")) {
        terminal_close();
        return FAIL(err, STK_UNSUPPORTED,
                    "the console cannot draw on TERM=\"%s\"; set TERM, or use `stoker run`", name);
    }
    prepare_rescue();
    raw();
    noecho();
    nonl();
    typeahead(-1);
    def_prog_mode();
    theme_start(range);
    terminal.mouse = options->mouse;
    /* Until its first endwin(), curses flushes at every move of the cursor, and a frame arrives line by line.
     */
    endwin();
    terminal_return();
    if (strcmp(options->theme, "auto") != 0)
        theme_set_light(strcmp(options->theme, "light") == 0);
    else if (strcmp(name, "linux") != 0 && strncmp(name, "vt", 2) != 0)
        terminal_send(ASK_BACKGROUND);
    return true;
}

void terminal_close(void)
{
    if (terminal.screen) {
        terminal_leave();
        delscreen(terminal.screen);
        tcflush(STDIN_FILENO, TCIFLUSH);
    }
    terminal.screen = NULL;
    set_handlers(SIG_DFL, SIG_DFL);
    close(terminal.signal_pipe[0]);
    close(terminal.signal_pipe[1]);
}

void terminal_leave(void)
{
    terminal.is_lent = true;
    terminal_send(MODES_OFF);
    endwin();
}

void terminal_return(void)
{
    reset_prog_mode();
    follow_size();
    erase();
    refresh();
    terminal_send(terminal.mouse ? PASTE_ON MOUSE_ON : PASTE_ON);
    terminal.is_lent = false;
}

static void stop_until_continued(pid_t who)
{
    terminal_leave();
    struct sigaction handler;
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &handler);
    kill(who, SIGTSTP);
    sigaction(SIGTSTP, &handler, NULL);
    terminal_return();
}

void terminal_suspend(void)
{
    stop_until_continued(0);
}

void terminal_repaint(void)
{
    clearok(curscr, true);
}

int terminal_signal_descriptor(void)
{
    return terminal.signal_pipe[0];
}

int terminal_take_signals(void)
{
    for (unsigned char number; read(terminal.signal_pipe[0], &number, 1) == 1;) {
        if (number == SIGWINCH)
            follow_size();
        else if (number == SIGTSTP)
            stop_until_continued(getpid());
        else if (number == SIGCONT) /* after a SIGSTOP, the shell has set its own modes */
            terminal_return();
        else
            return number;
    }
    return 0;
}

/* For LD_PRELOAD: an exit handler that never returns, like that of a driver whose card is stuck. */
#include <unistd.h>

__attribute__((destructor)) static void linger(void)
{
    for (;;)
        pause();
}

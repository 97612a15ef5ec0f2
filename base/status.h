/* How a call reports failure. This is part of the public interface, so it includes nothing. */
#ifndef STOKER_BASE_STATUS_H
#define STOKER_BASE_STATUS_H

typedef enum {
    STK_OK,
    STK_INVALID,     /* the input is wrong */
    STK_UNSUPPORTED, /* the input is well formed, and asks for something that stoker does not do */
    STK_NOT_FOUND,
    STK_NO_MEMORY,   /* on the host or on the device */
    STK_IO,          /* a file or the network */
    STK_DEVICE,      /* the GPU or its driver */
    STK_BUSY,        /* a limit on load was reached; the same call may work later */
    STK_UNAVAILABLE, /* the model is loading or asleep, or the engine is stopping */
    STK_CANCELLED,
} stk_status;

enum {
    STK_ERROR_BYTES = 1024
};

typedef struct {
    stk_status status;
    char message[STK_ERROR_BYTES]; /* valid UTF-8 that names the cause and the way out */
} stk_error;

#endif

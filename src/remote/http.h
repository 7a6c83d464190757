/* HTTP downloads that follow redirects, and resume after a transient error. */
#pragma once

#include "base/error.h"
#include "base/report.h"

typedef struct HttpGet HttpGet;
struct HttpGet {
    const char *url;
    const char *token; /* or NULL; it goes to the URL's own scheme, host and port, and not after a redirect elsewhere */
    const char *what;  /* names the download in messages, since a URL may hold a secret */
    int attempts;      /* the most consecutive attempts that make no progress */
    Reporter *reporter;

    /* Takes the part of the body that starts at `received`, which falls to 0 if the server cannot resume. */
    bool (*receive)(HttpGet *self, const void *bytes, int64_t count, Error *err);
    /* Optional. Called at least once a second; false abandons the download. */
    bool (*keep_going)(HttpGet *self);

    int64_t received; /* may start above 0, to resume */
    long status;      /* of the last response; 0 if there was none */
    char *next_page;  /* from a Link header; the caller frees it */
};

bool http_get(HttpGet *get, Error *err);

/* Percent-encodes all but unreserved characters and those in `keep`; and the reverse. */
char *url_encoded(const char *text, const char *keep);
char *url_decoded(const char *text);

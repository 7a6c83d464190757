/* The only file that includes libcurl. It needs 7.85, which also keeps credentials from another port of the same host.
 */
#include "remote/http.h"

#include <curl/curl.h>
#include <math.h>
#include <unistd.h>

#include "base/files.h"
#include "base/installation.h"
#include "base/machine.h"
#include "base/platform.h"
#include "base/words.h"

enum {
    CONNECT_SECONDS = 10,
    SILENT_SECONDS = 60,       /* a connection that is idle for this long is dropped */
    LONGEST_BACKOFF = 30,      /* seconds */
    LONGEST_ASKED_PAUSE = 600, /* seconds; the hub's rate limits span five minutes */
};

typedef struct {
    HttpGet *get;
    CURL *curl;
    bool in_body;
    Error *err; /* set by the receiver */
} Attempt;

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    Attempt *attempt = context;
    HttpGet *get = attempt->get;
    curl_easy_getinfo(attempt->curl, CURLINFO_RESPONSE_CODE, &get->status);
    if (get->status != 200 && get->status != 206)
        return 0;
    if (!attempt->in_body && get->status == 200)
        get->received = 0;
    attempt->in_body = true;
    if (!get->receive(get, bytes, size * count, attempt->err))
        return 0;
    get->received += size * count;
    return size * count;
}

static bool keep_going(HttpGet *get)
{
    return !get->keep_going || get->keep_going(get);
}

static int on_tick(void *get, curl_off_t expected, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)expected, (void)got, (void)to_send, (void)sent;
    return !keep_going(get);
}

/* libcurl knows where the system that built it keeps its certificates. A wheel or a bundle runs on others. */
static void find_system_authorities(CURL *curl)
{
    static const char *const files[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat, Fedora, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    const char *built_in = NULL;
    if (curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in) != CURLE_OK || !built_in || is_file(built_in))
        return;
    AUTO_FREE char *certifi = site_packages_file("certifi/cacert.pem");
    const char *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(files); i++)
        found = is_file(files[i]) ? files[i] : NULL;
    curl_easy_setopt(curl, CURLOPT_CAINFO, found ? found : certifi);
}

/* The variables of OpenSSL, requests and curl. A later one wins, and requests lets its own name a folder. */
static void choose_authorities(CURL *curl)
{
    static const char *const variables[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"};
    find_system_authorities(curl);
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *path = getenv(variables[i]);
        if (path && *path)
            curl_easy_setopt(curl, is_folder(path) || ends_with(variables[i], "_DIR") ? CURLOPT_CAPATH : CURLOPT_CAINFO,
                             path);
    }
}

static void configure(CURL *curl, HttpGet *get)
{
    curl_easy_setopt(curl, CURLOPT_URL, get->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pawl");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, get);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    choose_authorities(curl);
    if (get->token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, get->token);
    }
}

static const char *header(CURL *curl, const char *name)
{
    struct curl_header *found;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

/* Link: <https://...>; rel="next" */
static char *next_page(CURL *curl)
{
    const char *links = header(curl, "Link"), *relation = strstr(links, "rel=\"next\"");
    const char *url = relation ? memrchr(links, '<', relation - links) : NULL;
    return url ? string_format("%.*s", (int)strcspn(url + 1, ">"), url + 1) : NULL;
}

/* What the server asks for, as Retry-After or as RateLimit: "api";r=0;t=55, or else a time that doubles. */
static double pause_before_retry(CURL *curl, long status, int failures)
{
    curl_off_t asked = 0;
    if (*header(curl, "Retry-After") && curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &asked) == CURLE_OK)
        return fmax(asked, 0);
    const char *reset = strstr(header(curl, "RateLimit"), ";t=");
    if (status == 429 && reset)
        return fmax(strtod(reset + 3, NULL), 0);
    return fmin(ldexp(0.25, failures - 1), LONGEST_BACKOFF);
}

static bool is_transient(CURLcode code, long status)
{
    if (status >= 400)
        return status == 408 || status == 429 || status >= 500;
    return code != CURLE_WRITE_ERROR && code != CURLE_ABORTED_BY_CALLBACK && code != CURLE_URL_MALFORMAT &&
           code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_TOO_MANY_REDIRECTS &&
           code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE;
}

static bool try_once(CURL *curl, HttpGet *get, CURLcode *code, Error *err)
{
    Attempt attempt = {get, curl, false, err};
    AUTO_FREE char *range = get->received > 0 ? string_format("%" PRId64 "-", get->received) : NULL;
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &attempt);
    *code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &get->status);
    if (*code == CURLE_OK && (get->status == 200 || get->status == 206))
        return true;
    if (*code == CURLE_WRITE_ERROR && attempt.in_body)
        return false;
    if (*code == CURLE_OK || *code == CURLE_WRITE_ERROR)
        return failure(err, "cannot fetch %s: the server answered %ld%s", get->what, get->status,
                       get->status == 429 ? " (too many requests)" : "");
    return failure(err, "cannot fetch %s: %s", get->what, curl_easy_strerror(*code));
}

static bool wait_for(HttpGet *get, double seconds)
{
    for (double until = machine_seconds() + seconds; machine_seconds() < until; usleep(20000))
        if (!keep_going(get))
            return false;
    return true;
}

static bool try_until_done(CURL *curl, HttpGet *get, Error *err)
{
    int64_t furthest = get->received;
    CURLcode code;
    for (int failures = 0; !try_once(curl, get, &code, err);) {
        failures = get->received > furthest ? 1 : failures + 1;
        furthest = max64(furthest, get->received);
        if (!is_transient(code, get->status) || failures >= get->attempts)
            return false;
        double pause = pause_before_retry(curl, get->status, failures);
        if (pause > LONGEST_ASKED_PAUSE) {
            error_append(err, "; it asks to be tried again in %s", human_duration(pause).text);
            return false;
        }
        if (pause >= 1)
            report_note(get->reporter, "%s; trying again in %s", err->message, human_duration(pause).text);
        if (!wait_for(get, pause))
            return false;
    }
    get->next_page = next_page(curl);
    return true;
}

bool http_get(HttpGet *get, Error *err)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return failure(err, "cannot fetch %s: libcurl did not start", get->what);
    configure(curl, get);
    Error last; /* an error that a retry fixes is not reported in `err` */
    bool done = try_until_done(curl, get, &last);
    curl_easy_cleanup(curl);
    if (!done)
        *err = last;
    return done;
}

char *url_encoded(const char *text, const char *keep)
{
    Buffer url = {0};
    buffer_append(&url, "", 0);
    for (; *text; text++) {
        char *piece = curl_easy_escape(NULL, text, 1);
        if (strchr(keep, *text))
            buffer_append(&url, text, 1);
        else
            buffer_printf(&url, "%s", piece);
        curl_free(piece);
    }
    return url.items;
}

char *url_decoded(const char *text)
{
    char *decoded = curl_easy_unescape(NULL, text, 0, NULL), *copy = string_copy(decoded);
    curl_free(decoded);
    return copy;
}

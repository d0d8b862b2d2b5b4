/* echo ADDRESS PORT tcp|udp: calls there, says one byte, and then only answers. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 4) {
        return 2;
    }
    struct sockaddr_in far = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}};
    int link = socket(AF_INET, argv[3][0] == 't' ? SOCK_STREAM : SOCK_DGRAM, 0), on = 1;
    char heard[64];
    ssize_t size;

    alarm(600);
    setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(link, (struct sockaddr *) &far, sizeof far) || write(link, "!", 1) != 1) {
        return 1;
    }
    while ((size = read(link, heard, sizeof heard)) > 0) {
        if (write(link, heard, size) != size) {
            return 1;
        }
    }
    return 0;
}

/* A Modbus server on libmodbus, which shares no code with the agent. Tests and benchmarks read it.
 *
 * Usage: modbus_server VALUES UNIT (PORT | SERIAL_PORT)
 *
 * Each line of VALUES is "FUNCTION ADDRESS VALUE". The file is read again when it is replaced.
 * A read that touches an address with no line gets exception 2. Each request is printed as
 * "UNIT FUNCTION ADDRESS COUNT". Over TCP it serves one client at a time, on loopback.
 */
#include <errno.h>
#include <modbus/modbus.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE 65536

static modbus_mapping_t *map;
static unsigned char present[5][SIZE];

static void load(const char *path) {
    static struct stat loaded;
    struct stat now;
    unsigned function, address, value;
    if (stat(path, &now) != 0) exit(2);
    if (now.st_ino == loaded.st_ino && now.st_mtim.tv_nsec == loaded.st_mtim.tv_nsec) return;
    loaded = now;
    FILE *file = fopen(path, "r");
    memset(present, 0, sizeof present);
    while (fscanf(file, "%u %u %u", &function, &address, &value) == 3) {
        if (function < 1 || function > 4 || address >= SIZE) exit(2);
        present[function][address] = 1;
        if (function == 1) map->tab_bits[address] = value;
        if (function == 2) map->tab_input_bits[address] = value;
        if (function == 3) map->tab_registers[address] = value;
        if (function == 4) map->tab_input_registers[address] = value;
    }
    fclose(file);
}

static void answer(modbus_t *server, const uint8_t *request, int length, int unit) {
    const uint8_t *pdu = request + modbus_get_header_length(server);
    int function = pdu[0], address = pdu[1] << 8 | pdu[2], count = pdu[3] << 8 | pdu[4];
    printf("%d %d %d %d\n", pdu[-1], function, address, count);
    if (pdu[-1] != unit) return;
    for (int at = address; function <= 4 && at < address + count; at++) {
        if (at >= SIZE || !present[function][at]) {
            modbus_reply_exception(server, request, MODBUS_EXCEPTION_ILLEGAL_DATA_ADDRESS);
            return;
        }
    }
    modbus_reply(server, request, length, map);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int unit = atoi(argv[2]), is_serial = argv[3][0] == '/', listener = -1, length;
    uint8_t request[MODBUS_MAX_ADU_LENGTH];
    modbus_t *server = is_serial ? modbus_new_rtu(argv[3], 9600, 'N', 8, 1)
                                 : modbus_new_tcp("127.0.0.1", atoi(argv[3]));
    map = modbus_mapping_new(SIZE, SIZE, SIZE, SIZE);
    signal(SIGPIPE, SIG_IGN);
    setlinebuf(stdout);
    if (is_serial) modbus_set_slave(server, unit);
    if ((is_serial ? modbus_connect(server) : (listener = modbus_tcp_listen(server, 1))) < 0) {
        perror(argv[3]);
        return 1;
    }
    puts("ready");
    while (is_serial || modbus_tcp_accept(server, &listener) >= 0) {
        while ((length = modbus_receive(server, request)) >= 0) {
            load(argv[1]);
            if (length > 0) answer(server, request, length, unit);
        }
        if (!is_serial) modbus_close(server);
        else if (errno != ETIMEDOUT && errno < MODBUS_ENOBASE) return 1;
    }
    return 1;
}

"""The keys and words by which schema inference recognises values, units, devices and times.

All are in lower case and without punctuation. In a tuple, the earlier ones are better evidence.
"""


def ordered(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def unordered(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Keys that hold a value which something else names.
SURE_VALUES = ordered(
    "value val presentvalue curval text currentvalue actualvalue measuredvalue numvalue "
    "numericvalue doublevalue floatvalue intvalue longvalue booleanvalue boolvalue stringvalue "
    "valuequantity lastvalue sensorvalue hassimpleresult ist wert messwert istwert valeur valor "
    "values"
)
# These do so only beside a name or a unit, or alone: "v" may be a voltage.
VALUES = SURE_VALUES + ordered(
    "v result reading state measurement measure mesure medida lectura magnitude amount body data "
    "y dblv longv out pv actual vals raw rawvalue"
)
# Keys of lists of such values.
SERIES = ordered(
    "samples readings history points datapoints measurements fields series rows propertyvalues "
    "observations messwerte werte valeurs valores mesures lecturas"
)
STATISTICS = unordered("min max avg mean average minimum maximum median last latest sum total")
# Keys whose text names the value beside them.
NAMES = ordered(
    "name n key valuetype variable parameter param metric measurand quantity observedproperty "
    "property measurementtype sensortype obis obiscode objectname itemname pointname point "
    "tagname tag datapoint field displayname dis navname label friendlyname bezeichnung nom "
    "libelle nombre magnitud parametro parametre paramètre parámetro grandeur messgroesse "
    "messgröße messgrösse measurement resource signal "
    "register deviceclass type typ tipo kind description desc beschreibung descripcion title "
    "browsename propertyalias entityid nodeid sensor channel item code path address dataitemid "
    "sensorid id k href definition"
)
# Keys that tell apart the items of a list.
LABELS = ordered(
    "channel ch kanal canal phase tariff tarif storagenumber subtype index idx port depth"
)
ITEM_NAMES = ordered("name label location room zone type id sensorid")
# What may stand for an object, as in "unit": {"symbol": "°C"}.
SPELLINGS = ordered("symbol value val text code displayname name title href id")
# Objects that describe their parent's value.
DESCRIPTIONS = unordered("attributes metadata meta properties datastream tags info")
HEADS = unordered("head header meta metadata info schema properties")
UNITS = ordered(
    "unit units uom u unitcode unitofmeasurement unitofmeasure unitsymbol unittext unitname "
    "engineeringunits engineeringunit engunit engunits eu einheit unite unité unidad unidades"
)
HEADERS = ordered(
    "fields columns cols header headers names keys labels components channels parameters "
    "variables sensors spalten colonnes columnas"
)
STEPS = ordered(
    "step interval period timestep sampleinterval samplinginterval sampleperiod samplingperiod dt "
    "resolution intervall intervalle intervalo"
)
RATES = ordered("samplerate samplingrate sampleratehz ratehz")
# What a value's own object says about it.
REMARKS = unordered(
    "status statuscode quality q qc accuracy precision resolution uncertainty datatype alias "
    "valid flags sequence seq function offset tolerance tz writable interval count instance "
    "objectinstance address register index d s"
)
DATA_TYPES = unordered(
    "property geoproperty relationship number text float double int integer long real boolean "
    "bool string str datetime structuredvalue numeric decimal int16 int32 int64 uint16 uint32 "
    "float32 float64 analog analoginput analogvalue gauge point quantitativevalue quantity"
)
# Keys that only hold things together.
CONTAINERS = DESCRIPTIONS | DATA_TYPES | unordered(
    "data payload decoded decodedpayload payloadfields uplinkmessage uplink object obj body "
    "message msg root values value val readings reading measurements measurement measures sensors "
    "sensor sensordata sensordatavalues telemetry metrics metric fields field env environment "
    "main result results records record datarecord rows row items item list entry entries samples "
    "sample series points observations observation reported state status params event events d e "
    "response report content current features feature channels messages variables history "
    "datapoints datapoint messwerte messwert werte daten mesures mesure donnees datos medidas "
    "medida lecturas device devices vals details instant timeseries updates coord coordinates "
    "geometry param parameter parameters variable register registers element elements tag ob obs"
)  # fmt: skip
# What is under these is not measured, whatever it is called.
SETTINGS = unordered(
    "config configuration cfg settings setting thresholds threshold limits limit calibration "
    "desired offsets alarms forecast forecasts einstellungen grenzwerte seuils umbrales eurange "
    "range indices scores flags errors"
)
# What is under these describes the network that carried the message.
ENVELOPES = unordered(
    "rxmetadata rxinfo txinfo gateway gateways gatewayinfo gw gws basestation basestations lrrs "
    "hotspots receiver receivers networkids"
)
RADIO = unordered("rssi snr sf freq frequency ssid bssid datarate dr spreadingfactor")
DEVICE_LISTS = unordered("devices nodes stations meters inverters things")
# Topic levels that say nothing of what a bare value is.
SILENT_LEVELS = unordered("state value val status get raw reading data")

# Taking a counter for the device, or the last reboot for the time, would misplace every
# reading. So these go by name, and are not left to the classifier.
DEVICES = ordered("deviceid devid deveui deviceeui stationid meterid nodeid sensorid")
NEAR_DEVICES = ordered(
    "device devicename serialnumber serialno serial sn mac macaddress eui imei uniqueid thingid "
    "assetid machineid equipmentid seriennummer geraeteid zaehlernummer numeroserie dispositivo"
)
VAGUE_DEVICES = ordered("sensor node station meter capteur estacion id")
DEVICE_OBJECTS = unordered("device node station meter sensor slaveinformation thing")
# Such an object describes the sender itself, and is no device beside it.
SYSTEM_OBJECTS = unordered("sys system sysinfo systeminfo deviceinfo")
UTC_TIMES = ordered("dateutc timeutc timestamputc datetimeutc utctime utc obstimeutc")
TIMES = UTC_TIMES + ordered(
    "sourcetimestamp phenomenontime timestamp datetime time ts measuredat observedat dateobserved "
    "observationtime observationtimerfc822 observationdatetime measurementtime sampletime "
    "readingtime eventtime timeinstant epoch unixtime timestampms timems tsms zeitstempel "
    "zeitpunkt zeit messzeit horodatage horodate dateheure fechahora marcatiempo timestamps times "
    "timeposition unix epochtime timeepoch unixtimestamp timestampunix epochms stamp "
    "localobservationdatetime resulttime receivedat servertimestamp"
)
# These often hold something else, so they count only when they hold a believable time.
MAYBE_TIMES = ordered(
    "t t0 starttime start basetime dt tst tm lastupdatedepoch lastupdated "
    "lastupdate updatedat updated lastseen "
    "lastupdatetime createdat recordedat reportedat publishedat date datum fecha at when "
    "valuetime timeofsample referencetime observed lastclock timeunixnano"
)
# What may hold the time within a time field.
TIME_PARTS = SURE_VALUES + ordered("utc iso date epoch unix seconds timeinseconds")
ZONES = ordered("timezone tz tzid zeitzone utcoffset tzoffset")
DATES, CLOCKS = ordered("date datum fecha"), ordered("time uhrzeit zeit heure hora")

# Words that say what is measured, and so do not tell one channel from another.
QUANTITIES = unordered(
    "temperature temperatures temp temps tmp tmpr t temperatur temperatura humidity hum humi "
    "humid rh h feuchte luftfeuchte luftfeuchtigkeit humidite humedad relative rel air ambient "
    "pressure press pres baro barometric barometer atmospheric luftdruck druck pression presion "
    "co2 voc tvoc pm pm1 pm10 pm25 illuminance illumination light lux solar radiation irradiance "
    "sound noise level occupancy occupied motion presence pir people count contact leak battery "
    "batt bat vbat voltage volt spannung tension current strom courant corriente power leistung "
    "puissance potencia energy energie energia volume rssi snr soil moisture distance wind speed "
    "windspeed direction dir rain rainfall precipitation latitude lat longitude lon lng dew point "
    "dewpoint concentration value val sensor measured of de"
)

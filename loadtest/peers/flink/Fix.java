/** The fields of a fix that some job reads. Public fields make it one of Flink's POJO types. */
public class Fix {
  public String vehicle;
  public int seq;
  public long time;
  public double lat;
  public double lon;
  public int speed;
}
